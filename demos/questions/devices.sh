#!/bin/sh
# "Does a second variable or a list allocate? Why do two devices take more than one?"
# shellcheck source=demos/questions/common.sh
. "$(dirname "$0")/common.sh"
handles=$(dirname "${TENSORTALLY:-$top/build/tensortally}")/questions/handles
copies='select(.event == "alloc" and (.name | test("copy"))) | "\(.name | pad(26)) \(.bytes | pad(8)) bytes on \(.device)"'

heading "One handle, and a thousand more for the same node"
for kind in plain aliases; do
    "$handles" $kind "$scratch/$kind"
    show 'del(.ns, .duration_ns, .resident_bytes)' "$scratch/$kind" >"$scratch/$kind.untimed"
done
cmp "$scratch/plain.untimed" "$scratch/aliases.untimed"
echo "the traces are identical, but for the clock and the process's resident size"

heading "Two branches with shared weights, one placed on cpu:1, gathered on cpu:0"
printf '%s\n' "batch 64" "input 28x28x1" "conv 32 size=5" "random_flip from=input" \
    "conv 32 size=5 share=conv1 device=cpu:1" "concat from=conv1,conv2" "dense 10" >"$scratch/placed.net"
plan "$scratch/placed.net" | show '.layers[] | "\(.name | pad(26)) \(.device)"'
tensortally train "$scratch/placed.net" --data synthetic --steps 1 --trace "$scratch/placed" >/dev/null 2>&1
show "$copies" "$scratch/placed"

heading "The first network on two towers, each with half of the batch"
"$handles" towers "$scratch/towers"
show "$copies" "$scratch/towers"

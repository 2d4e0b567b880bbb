#!/bin/sh
# "I limited it to 12% of 8 GB. Why does it take more?"
# usage: limit.sh [TOTAL_BYTES [PERCENT]]
# shellcheck disable=SC2016 # the $names in single quotes are jq's
# shellcheck source=demos/questions/common.sh
. "$(dirname "$0")/common.sh"
total=${1:-8000000000} percent=${2:-12}
limit=$((total * percent / 100))

# Trains a step and prints the trace's last word on memory, with the kernel's peak for the process.
measure() {
    tensortally train "$top/demos/models/fashion.net" --data synthetic --steps 1 --json \
        --trace "$scratch/trace" "$@" 2>/dev/null >"$scratch/result"
    show '(map(select(.event == "step"))[0]) + map(select(.done))[0] | . + {overhead: (.process_peak_bytes - .reserved_bytes)}' \
        --slurp "$scratch/trace" "$scratch/result"
}
describe='"tensors peak at \(.tensor_peak_bytes | mb); reserved \(.reserved_bytes | mb) + overhead \(.overhead | mb) = resident \(.process_peak_bytes | mb), \(if .process_peak_bytes > $limit then "over" else "within" end) the limit"'

heading "A pool that reserves $percent% of $total bytes"
measure --pool reserve --pool-size $limit >"$scratch/reserved"
show "$describe" --argjson limit $limit "$scratch/reserved"

heading "A pool that grows, up to the same size"
measure --pool grow --pool-size $limit | show "$describe" --argjson limit $limit

heading "The fraction that is a true limit: (limit - overhead) / total"
# The overhead moves by a few pages from run to run, so it is rounded up to a whole MiB, and one more.
share=$(show '$limit - (.overhead / 1048576 | ceil + 1) * 1048576' --argjson limit $limit "$scratch/reserved")
show '"\($share / $total * 1e4 | floor / 100)%"' --null-input --argjson share "$share" --argjson total "$total"
measure --pool reserve --pool-size "$share" | show "$describe" --argjson limit $limit

heading "Three at once, each with --budget $limit for the whole process"
for instance in 1 2 3; do
    # A batch of this many would need about twice the budget if nothing were done about it.
    tensortally train "$top/demos/models/fashion.net" --data synthetic --steps 1 --json --threads 1 \
        --batch $((limit / 30000)) --budget $limit 2>/dev/null >"$scratch/instance$instance" &
done
wait
show 'select(.done) | "resident \(.process_peak_bytes | mb), \(if .process_peak_bytes > $limit then "over" else "inside" end) its budget"' \
    --argjson limit $limit "$scratch"/instance?

#!/bin/sh
# release.sh RELEASE BUILD stores a release's files, and records what its programs print.
set -eu
built=$(realpath "$2")
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
export TENSORTALLY="$built/tensortally"
program="$built/compat/program"
cd "$1"

"$program" model model.net checkpoint.safetensors trace.jsonl >started.txt
"$program" model model.net checkpoint.safetensors >resumed.txt
"$program" keys checkpoint.safetensors >program.txt
"$program" jobs files "$scratch/job.safetensors" >>program.txt
"$TENSORTALLY" trace summary --json trace.jsonl |
    jq '{tensor_peak_bytes, allocations, frees, live_at_end_bytes}' >summary.json
nm --dynamic --defined-only --format=just-symbols "$built/libtensortally.so" >symbols.txt
./store.sh
for list in stored commands; do
    ../record.sh $list.sh "$scratch/$list" | jq -c . >$list.jsonl
done

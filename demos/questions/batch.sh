#!/bin/sh
# "My batch is under 100 MB. Why does training need 9 GB?"
# usage: batch.sh [BATCH [BUDGET]]
# shellcheck disable=SC2016 # the $names in single quotes are jq's
# shellcheck source=demos/questions/common.sh
. "$(dirname "$0")/common.sh"
batch=${1:-56} budget=${2:-6GB}
model=$top/demos/models/patches.net unpadded=$top/demos/models/patches-stride1.net

heading "The batch, and what each layer makes of it"
plan "$model" --batch "$batch" --policy last-use | show '
    "the batch as bytes: \(.batch * (.layers[0] | values) | mb)",
    (.layers[] | "\(.name | pad(12)) \(.output_bytes | mb | pad(11)) out \(.kept_bytes | mb | pad(11)) kept"),
    "last-use peaks at \(.tensor_peak_bytes | gb), \(.peak_by_category.activation | gb) of it activations"'

heading "last-use under $budget"
tensortally train "$model" --batch "$batch" --data synthetic --steps 1 --policy last-use \
    --budget "$budget" --trace "$scratch/trace" >/dev/null 2>&1 || echo "refused, with status $?"
show 'select(.event == "refused") | "the tensor that breaks it: \(.name), \(.bytes | mb)"' "$scratch/trace"

heading "The same $batch images under lean"
tensortally train "$model" --batch "$batch" --data synthetic --steps 1 --budget "$budget" --json 2>/dev/null |
    show 'select(.done) | "trained \(.steps) step in \(.process_peak_bytes | mb) of resident memory"'

heading "A calculation by hand: no padding, pools of stride 1, a byte a value"
plan "$unpadded" --batch 56 >"$scratch/plan"
show '
    [.layers[] | select(.kind == "input" or .kind == "conv" or .kind == "maxpool")] as $rows
    | ($rows | map(values) | add / 1048576) as $image
    | "\($rows[0].name | pad(12)) \($rows[0] | values / 1024) KB",
      ($rows[1:][] | "\(.name | pad(12)) \(values / 1048576 * 100 | floor / 100) MB"),
      "\($image | round) MB an image, \($image * .batch / 1024 * 10 | round / 10) GB a batch",
      "but a value is 4 bytes: \($rows | map(.output_bytes) | add | gb) a batch",
      (first(.layers[] | select(.kind == "dense"))
       | "and \(.name), with \(values) outputs, has \(.parameters / 1e8 | round / 10) billion weights: \(.parameters * 16 | gb) with their gradient and Adam'"'"'s two slots")' "$scratch/plan"

heading "What smaller layers save, under last-use"
advice() {
    sed "$2" "$unpadded" >"$scratch/advice.net"
    plan "$scratch/advice.net" --policy last-use | show '"\($name | pad(26)) \(.tensor_peak_bytes | gb | pad(10))"' --arg name "$1"
}
advice "as calculated" ""
advice "pools of stride 2" "s/stride=1/stride=2/"
advice "pictures of 320x320" "s/640x640/320x320/"
advice "both" "s/stride=1/stride=2/; s/640x640/320x320/"

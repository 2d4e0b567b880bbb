#!/bin/sh
# "How much does each tensor take, and why does inference fit a much larger batch?"
# usage: inference.sh [MODEL.cfg [LIMIT...]]
# shellcheck disable=SC2016 # the $names in single quotes are jq's
# shellcheck source=demos/questions/common.sh
. "$(dirname "$0")/common.sh"
model=${1:-/usr/share/darknet/cfg/yolov1.cfg}
[ $# -gt 0 ] && shift
[ $# -gt 0 ] || set -- 6GB 8GB 12GB

heading "Is a tensor its shape times 32 bits?"
plan "$model" --batch 6 --policy last-use --trace "$scratch/trace" >"$scratch/plan"
show '[.[] | select(.event == "alloc" and .dtype == "f32")]
    | map(. + {product: (reduce .shape[] as $side (4; . * $side))})
    | (map(select(.category == "activation" and (.shape | length) == 4))[:3][] | "\(.name | pad(12)) \(.shape | join(" x ")) x 4 = \(.bytes) bytes"),
      "of \(length) float tensors, \(map(select(.bytes != .product)) | length) differ from their shape times 4 bytes"' --slurp "$scratch/trace"

heading "How long an output outlives the operation that made it"
lifetime() {
    plan "$model" --batch 6 --policy last-use --mode "$1" --trace "$scratch/trace" >/dev/null
    show 'first(.[] | select(.event == "alloc" and .name == "conv1")) as $tensor
        | map(select(.event == "op" or .id == $tensor.id) | .event)
        | "\($mode): conv1 lives for \(index("free") - index("alloc") - 1) of \(length - 2) operations, because \($tensor.why)"' \
        --slurp --arg mode "$1" "$scratch/trace"
}
lifetime infer
lifetime train

heading "The largest batch"
printf '%6s %9s %9s %9s\n' limit policy training inference
for limit; do
    for policy in keep-all last-use lean; do
        printf '%6s %9s' "$limit" $policy
        for mode in train infer; do
            printf ' %9s' "$(plan "$model" --batch 1 --max-batch --budget "$limit" --policy $policy --mode $mode | jq .max_batch)"
        done
        echo
    done
done

heading "What the optimizer adds"
for optimizer in sgd momentum adam; do
    plan "$model" --batch 6 --optimizer $optimizer | show '
        "\($name | pad(9)): \(.peak_by_category.optimizer | mb) of slots, \(.peak_by_category.optimizer / .parameters / 4) for each weight"' --arg name $optimizer
done

heading "What augmentation adds, in front of this network's first layer"
shape=$(show '.layers[0].shape | join("x")' "$scratch/plan")
first=$(show 'first(.layers[] | select(.kind == "conv")) as $conv | "conv \($conv.shape[2]) pad=same stride=\(.layers[0].shape[0] / $conv.shape[0] | round)"' "$scratch/plan")
printf '%s\n' "input $shape" "$first" "avgpool global" >"$scratch/plain.net"
printf '%s\n' "input $shape" "random_crop pad=8" random_flip random_brightness random_contrast standardize \
    "$first" "avgpool global" >"$scratch/augmented.net"
for policy in keep-all last-use lean; do
    for kind in plain augmented; do plan "$scratch/$kind.net" --batch 6 --policy $policy; done |
        show '(.[1].tensor_peak_bytes - .[0].tensor_peak_bytes) as $more
            | "\($name | pad(9)): \($more | mb) for five augmentations, \($more / .[0].layers[0].output_bytes * 100 | round / 100) times the batch as floats"' \
            --slurp --arg name $policy
done

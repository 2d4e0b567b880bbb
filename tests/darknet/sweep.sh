#!/bin/sh
# usage: sweep.sh BUILD CFG_FOLDER [MODEL ...]
# Each model must plan as it is, or be refused for what it uses; then it must agree with libdarknet
# on one image. Darknet is slow, so inputs shrink to SIDE pixels where the network allows it; SIDE=0
# leaves them. With MODE=train, two updates on BATCH images are compared too, without dropout.
# Give those a small RATE: a large step magnifies the error in Darknet's batch-norm gradient.
set -u
build=$1 folder=$2
shift 2
[ $# -gt 0 ] || set -- "$folder"/*.cfg
side=${SIDE:-96} failures=0
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

set_key() {
    sed -i "s/^$1 *=.*/$1=$2/" "$work/case.cfg"
}

check() {
    "$build/tensortally" plan "$1" --mode infer --batch 1 >"$work/log" 2>&1 || return 1
    # Memory for training is given even where it does not fit.
    "$build/tensortally" plan "$1" --json 2>"$work/log" | grep -q tensor_peak_bytes || return 1
    cp "$1" "$work/case.cfg"
    set_key batch "${BATCH:-1}"
    set_key subdivisions 1
    set_key probability 0
    set_key burn_in 0
    set_key learning_rate "${RATE:-0.001}"
    if [ "$side" -gt 0 ] && ! grep -q '^\[connected\]' "$1"; then
        set_key width "$side"
        set_key height "$side"
    fi
    "$build/darknet-reference" "${MODE:-forward}" "$work/case" >"$work/log" 2>&1 &&
        "$build/tests/darknet/agreement_test" "$work/case" >"$work/log" 2>&1
}

for model in "$@"; do
    model=$(basename "$model" .cfg)
    if check "$folder/$model.cfg"; then
        echo "$model: $(sed -n "s|^$work/case: ||p" "$work/log" | paste -sd ';' | sed 's/;/; /g')"
    elif grep -Eq "(recurrent layers are|'tree' is|'extra' is) not supported" "$work/log"; then
        echo "$model: refused: $(sed -n 's/.*: \(\[.*not supported\)/\1/p' "$work/log")"
    else
        echo "$model: FAILED"
        tail "$work/log"
        failures=$((failures + 1))
    fi
done
[ $failures -eq 0 ]

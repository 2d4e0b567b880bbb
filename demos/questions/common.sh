# shellcheck shell=sh
# What the scripts here share: the command, a scratch folder, and jq with a few helpers.
set -eu
top=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

tensortally() {
    "${TENSORTALLY:-$top/build/tensortally}" "$@"
}

# A plan that does not fit (status 3) is still an answer.
plan() {
    tensortally plan "$@" --json 2>"$scratch/errors" || [ $? -eq 3 ] || { cat "$scratch/errors" >&2; exit 2; }
}

# show PROGRAM [JQ ARGUMENTS]
show() {
    program=$1
    shift
    jq -r '
        def mb: "\(. / 1e5 | round / 10) MB";
        def gb: "\(. / 1e7 | round / 100) GB";
        def pad($width): tostring | (" " * ($width - length)) + .;
        def values: .shape[0] * .shape[1] * .shape[2];
    '"$program" "$@"
}

heading() {
    printf '\n== %s\n' "$1"
}

#!/bin/sh
# record.sh RELEASE FOLDER runs a release's commands.sh with $TENSORTALLY, in a copy of its files.
# It prints a line of JSON for each command. The first word says what compare.jq holds it to.
set -euf
release=$(realpath "$1")
cp -R "$release/files" "$2"
cd "$2"

record() {
    kind=$1 status=0
    shift
    case "$*" in *avx2*) grep -qw avx2 /proc/cpuinfo || return 0 ;; esac
    "$TENSORTALLY" "$@" >output 2>errors || status=$?
    [ "$kind" != status ] || : >output
    printf '{"kind":"%s","command":"%s","status":%d,"lines":[%s]}\n' "$kind" "$*" $status \
        "$(paste -sd, output)"
}

status() { record status "$@"; }   # the exit status
keys() { record keys "$@"; }       # and every key, with its type
figures() { record figures "$@"; } # and every number
results() { record results "$@"; } # or every value that is not about time or memory
peak() { record peak "$@"; }       # no more bytes or FLOPs
work() { record work "$@"; }       # it fits with no more FLOPs

# shellcheck source=/dev/null
. "$release/commands.sh"

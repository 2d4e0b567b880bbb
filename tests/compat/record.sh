#!/bin/sh
# record.sh LIST FOLDER runs a release's list of commands with $TENSORTALLY, in a copy of its files.
# It prints a line of JSON for each command. The first word says what compare.jq holds it to.
set -euf
list=$(realpath "$1")
cp -R "$(dirname "$list")/files" "$2"
cd "$2"

record() {
    kind=$1 status=0
    shift
    "$TENSORTALLY" "$@" >output 2>errors || status=$?
    [ "$kind" != status ] || : >output
    printf '{"kind":"%s","command":"%s","status":%d,"lines":[%s]}\n' "$kind" "$*" $status \
        "$(paste -sd, output)"
}

status() { record status "$@"; }   # the exit status
keys() { record keys "$@"; }       # and every key, with its type
figures() { record figures "$@"; } # and every number
results() { record results "$@"; } # or every value that is not about time or memory

# shellcheck source=/dev/null
. "$list"

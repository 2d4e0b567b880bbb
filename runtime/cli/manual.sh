#!/bin/sh
# Prints the manual page of the command at $1.
set -eu
command=$1

# The whole help of a command, then those of the commands that it lists.
describe() {
    "$command" "$@" --help-all
    for name in $("$command" "$@" --help | sed -n '/^Commands:/,/^$/s/^  \([a-z][a-z]*\).*/\1/p'); do
        describe "$@" "$name"
    done
}

help=$(describe)
version=$("$command" --version | sed 1q)
cat <<END
.TH TENSORTALLY 1 "" "$version" "User Commands"
.SH NAME
tensortally \- train convolutional networks on a CPU, and account for every byte
END
printf '%s\n' "$help" | awk -f "$(dirname "$0")/manual.awk"
cat <<'END'
.SH SIZES
A size is bytes, or carries a unit: 512MiB, 1.5GiB, 6GB.
25% is a share of the memory that the process may use.
.SH ENVIRONMENT
.TP
.B TENSORTALLY_TRACE
A file to trace to, for any program that uses the library.
.TP
.B TENSORTALLY_LOG
With the value \fBmemory\fR, allocations go to standard error in TensorFlow's syntax.
.TP
.B TMPDIR
Where gzipped images are unpacked, and where a page's trace is kept meanwhile.
.SH FILES
Under the prefix that the command is installed in:
.TP
.I share/tensortally/models/
The example models. A bare name such as \fBphotos.net\fR finds one.
.TP
.I share/doc/tensortally/
The manual.
END

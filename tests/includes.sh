#!/bin/sh
# Which folder may include which, beside itself and tensortally.h.
set -eu
failed=0
while read -r folder allowed; do
    own=${folder##*/}
    if grep -rnE '^#include "[a-z]+/' "$folder" |
        grep -vE "#include \"($(echo "$own $allowed" | tr ' ' '|'))/"; then
        echo "$folder may include only: $own $allowed" >&2
        failed=1
    fi
done <<END
kernels base
trace base
runtime/base base
runtime/ops base kernels
runtime/graph base kernels ops
runtime/plan base kernels trace ops graph
runtime/memory base kernels trace graph
runtime/settings base kernels trace plan
runtime/execution base kernels trace ops graph plan memory settings
runtime/formats base kernels trace ops graph plan execution
runtime/data base kernels trace ops formats
runtime/tasks base kernels ops graph settings execution formats data
runtime/workload base kernels ops graph settings execution formats data tasks
runtime/budget base kernels graph execution data tasks workload
runtime/training base execution formats data tasks workload budget
runtime/commands base kernels trace graph execution formats data tasks workload budget training
runtime/cli base trace
runtime/mpi base cli
END
exit $failed

// What a container allows this process: the tightest of its cgroup and that group's ancestors, in
// either version of cgroups. Each gives TOO_LARGE if there is no limit.
#ifndef BASE_CGROUP_H
#define BASE_CGROUP_H

#include <stdint.h>

// Past it the group's processes are killed, or throttled.
int64_t cgroup_memory_limit(void);
// That limit less what the group uses and cannot reclaim, apart from the `own_bytes` of ours.
int64_t cgroup_memory_available(int64_t own_bytes);
// The quota of processor time, rounded up.
int64_t cgroup_cores(void);

#endif

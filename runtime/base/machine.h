// What the operating system says of this process, and its use of huge pages.
#pragma once

#include <stdbool.h>
#include <stdint.h>

int machine_cores(void); // those that this process may run on, within its cgroup's quota

// The smaller of the cgroup's limit and the machine's memory. It is steady, so shares refer to it.
int64_t machine_memory_limit(void);
// What we hold, plus what the machine and the cgroup both have left now.
int64_t machine_memory_available(void);
// What `ulimit -v` and `ulimit -d` leave for new mappings; TOO_LARGE without a limit.
int64_t machine_address_space_left(void);
// What strict overcommit leaves for them, whether they are touched or not; otherwise TOO_LARGE.
int64_t machine_commit_left(void);

int64_t machine_resident_bytes(void);
int64_t machine_peak_resident_bytes(void);
int64_t machine_nanoseconds(void); // monotonic

// For reading the resident bytes at every step, since opening the file costs five times as much as
// reading it. The caller closes the descriptor, unless it is -1, which reads 0.
int machine_open_gauge(void);
int64_t machine_read_gauge(int gauge);

// Where transparent huge pages are `always`, touching one byte of a stack, the heap or OpenBLAS's
// buffer can make 2 MiB resident. Most of those mappings are not ours to advise, so a budget turns
// huge pages off for the whole process, except while a pool takes pages that it will use in full.
// Each is called with true and later with false, from any thread; the pairs may overlap.
void huge_pages_forbid(bool begin);
void huge_pages_make_exception(bool begin);

#include "base/machine.h"

#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/cgroup.h"
#include "base/system_file.h"

static int64_t own_bytes(const char *label) {
    return system_figure(system_file_read("/proc/self/status").text, label, KIB, 0);
}

static int64_t machine_bytes(const char *label, int64_t absent) {
    return system_figure(system_file_read("/proc/meminfo").text, label, KIB, absent);
}

static int64_t memory_setting(const char *name, int64_t unit) {
    return system_figure(system_file_read("/proc/sys/vm/%s", name).text, "", unit, 0);
}

int machine_cores(void) {
    cpu_set_t cores;
    int count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
    return (int)size_min(count, cgroup_cores());
}

int64_t machine_memory_limit(void) {
    return size_min(machine_bytes("MemTotal:", TOO_LARGE), cgroup_memory_limit());
}

int64_t machine_memory_available(void) {
    int64_t available =
        size_add(machine_bytes("MemAvailable:", TOO_LARGE), machine_resident_bytes());
    return size_min(size_min(available, machine_bytes("MemTotal:", TOO_LARGE)),
                    cgroup_memory_available(own_bytes("RssAnon:")));
}

static int64_t left_under(unsigned resource, const char *label) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur >= (rlim_t)TOO_LARGE)
        return TOO_LARGE;
    return size_max(0, (int64_t)limit.rlim_cur - own_bytes(label));
}

int64_t machine_address_space_left(void) {
    return size_min(left_under(RLIMIT_AS, "VmSize:"), left_under(RLIMIT_DATA, "VmData:"));
}

int64_t machine_commit_left(void) {
    enum { STRICT = 2 };
    if (memory_setting("overcommit_memory", 1) != STRICT)
        return TOO_LARGE;
    int64_t taken = machine_bytes("Committed_AS:", 0) + memory_setting("admin_reserve_kbytes", KIB);
    int64_t left = size_max(machine_bytes("CommitLimit:", TOO_LARGE) - taken, 0);
    // The kernel also holds back a 32nd of the process's size, up to a limit.
    int64_t share = size_add(own_bytes("VmSize:"), left) / 32;
    return size_max(left - size_min(share, memory_setting("user_reserve_kbytes", KIB)), 0);
}

int machine_open_gauge(void) {
    return open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
}

int64_t machine_read_gauge(int gauge) {
    char text[64] = "";
    const char *second = pread(gauge, text, sizeof text - 1, 0) > 0 ? strchr(text, ' ') : NULL;
    return second ? strtoll(second, NULL, 10) * sysconf(_SC_PAGESIZE) : 0;
}

int64_t machine_resident_bytes(void) {
    int gauge = machine_open_gauge();
    int64_t bytes = machine_read_gauge(gauge);
    if (gauge >= 0)
        close(gauge);
    return bytes;
}

int64_t machine_peak_resident_bytes(void) {
    return own_bytes("VmHWM:");
}

int64_t machine_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

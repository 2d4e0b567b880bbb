#include "base/machine.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "base/arithmetic.h"

enum { TEXT_SIZE = 4096 };

// Without stdio, so that measuring memory allocates none.
static void read_start(const char *path, char text[TEXT_SIZE]) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = descriptor < 0 ? 0 : read(descriptor, text, TEXT_SIZE - 1);
    text[size > 0 ? size : 0] = '\0';
    if (descriptor >= 0)
        close(descriptor);
}

// The number after `label` in a small file, times `unit`.
static int64_t read_figure(const char *path, const char *label, int64_t unit, int64_t absent) {
    char text[TEXT_SIZE], *end = NULL;
    read_start(path, text);
    const char *found = strstr(text, label);
    if (!found)
        return absent;
    found += strlen(label);
    int64_t figure = strtoll(found, &end, 10);
    return end == found ? absent : size_multiply(figure, unit);
}

int machine_cores(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

// The smallest limit of a group and its ancestors. In a container the mount itself is the group.
static int64_t group_limit(const char *mount, const char *group, const char *file) {
    int64_t limit = TOO_LARGE;
    for (int length = (int)strlen(group); length >= 0; length--)
        if (group[length] == '/' || group[length] == '\0') {
            char path[PATH_MAX];
            snprintf(path, sizeof path, "%s%.*s/%s", mount, length, group, file);
            limit = size_min(limit, read_figure(path, "", 1, TOO_LARGE));
        }
    return limit;
}

int64_t machine_memory_limit(void) {
    int64_t limit = read_figure("/proc/meminfo", "MemTotal:", KIB, TOO_LARGE);
    char text[TEXT_SIZE], *rest = NULL;
    read_start("/proc/self/cgroup", text);
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        const char *first_version = strstr(line, ":memory:");
        if (first_version)
            limit = size_min(limit, group_limit("/sys/fs/cgroup/memory",
                                                strchr(first_version + 1, ':') + 1,
                                                "memory.limit_in_bytes"));
        else if (strncmp(line, "0::", 3) == 0)
            limit = size_min(limit, group_limit("/sys/fs/cgroup", line + 3, "memory.max"));
    }
    return limit;
}

int64_t machine_memory_available(void) {
    int64_t available = read_figure("/proc/meminfo", "MemAvailable:", KIB, TOO_LARGE);
    return size_min(machine_memory_limit(), size_add(available, machine_resident_bytes()));
}

static int64_t left_under(unsigned resource, const char *label) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur >= (rlim_t)TOO_LARGE)
        return TOO_LARGE;
    return size_max(0, (int64_t)limit.rlim_cur - read_figure("/proc/self/status", label, KIB, 0));
}

int64_t machine_address_space_left(void) {
    return size_min(left_under(RLIMIT_AS, "VmSize:"), left_under(RLIMIT_DATA, "VmData:"));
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
    return read_figure("/proc/self/status", "VmHWM:", KIB, 0);
}

int64_t machine_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

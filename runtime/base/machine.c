#include "base/machine.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "base/arithmetic.h"

// ---- Files in /proc and /sys, read without stdio so that measuring memory allocates none ----

struct system_file {
    char text[4096];
};

// The file's start, or nothing if it cannot be read.
__attribute__((format(printf, 1, 2))) static struct system_file system_file_read(const char *format,
                                                                                 ...) {
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    struct system_file file;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = descriptor < 0 ? 0 : read(descriptor, file.text, sizeof file.text - 1);
    file.text[size > 0 ? size : 0] = '\0';
    if (descriptor >= 0)
        close(descriptor);
    return file;
}

// The number after `label` at the start of a line, times `unit`; or `absent`, as for "max" and -1.
static int64_t system_figure(const char *text, const char *label, int64_t unit, int64_t absent) {
    while (strncmp(text, label, strlen(label)) != 0) {
        text = strchr(text, '\n');
        if (!text)
            return absent;
        text++;
    }
    text += strlen(label);
    char *end = NULL;
    int64_t figure = strtoll(text, &end, 10);
    return end == text || figure < 0 ? absent : size_multiply(figure, unit);
}

// ---- What a container allows, in either version of cgroups ----

struct cgroup {
    char folder[PATH_MAX];
    bool first_version;
};

static int64_t read_number(const struct cgroup *group, const char *name, int64_t absent) {
    return system_figure(system_file_read("%s/%s", group->folder, name).text, "", 1, absent);
}

static bool lists(char *controllers, const char *wanted) {
    while (controllers)
        if (strcmp(strsep(&controllers, ","), wanted) == 0)
            return true;
    return false;
}

typedef int64_t group_measure(const struct cgroup *group, int64_t argument);

// The least for our group and its ancestors; TOO_LARGE if none has a limit.
// Each line is "ID:CONTROLLERS:PATH", with no controllers in the second version. In a container
// the mount itself may be the group, and the folders below it missing.
static int64_t tightest(const char *controller, group_measure *measure, int64_t argument) {
    struct system_file file = system_file_read("/proc/self/cgroup");
    int64_t least = TOO_LARGE;
    for (char *lines = file.text; lines;) {
        char *path = strsep(&lines, "\n");
        strsep(&path, ":");
        char *controllers = strsep(&path, ":");
        struct cgroup group = {.first_version = path && *controllers};
        if (!path || (group.first_version && !lists(controllers, controller)))
            continue;
        for (int length = (int)strlen(path); length >= 0; length--) {
            if (path[length] != '/' && path[length] != '\0')
                continue;
            snprintf(group.folder, PATH_MAX, "/sys/fs/cgroup%s%s%.*s",
                     group.first_version ? "/" : "", group.first_version ? controller : "", length,
                     path);
            least = size_min(least, measure(&group, argument));
        }
    }
    return least;
}

// Past it the group's processes are killed, or throttled.
static int64_t memory_limit(const struct cgroup *group, int64_t unused) {
    (void)unused;
    if (!group->first_version)
        return size_min(read_number(group, "memory.max", TOO_LARGE),
                        read_number(group, "memory.high", TOO_LARGE));
    int64_t limit = read_number(group, "memory.limit_in_bytes", TOO_LARGE);
    return limit > TOO_LARGE / 2 ? TOO_LARGE : limit; // no limit is the largest number of pages
}

// Cached files count as used, but the kernel drops them before it enforces a limit.
static int64_t memory_available(const struct cgroup *group, int64_t ours) {
    static const char *const reclaimable[2][3] = {
        {"inactive_file ", "active_file ", "slab_reclaimable "},
        {"total_inactive_file ", "total_active_file "}};
    int64_t limit = memory_limit(group, 0);
    if (limit == TOO_LARGE)
        return limit;
    const char *usage = group->first_version ? "memory.usage_in_bytes" : "memory.current";
    int64_t others = size_max(read_number(group, usage, 0) - ours, 0);
    struct system_file parts = system_file_read("%s/memory.stat", group->folder);
    const char *const *labels = reclaimable[group->first_version];
    for (size_t index = 0; index < COUNT_OF(*reclaimable) && labels[index]; index++)
        others = size_max(others - system_figure(parts.text, labels[index], 1, 0), 0);
    return size_max(limit - others, 0);
}

static int64_t cores(const struct cgroup *group, int64_t unused) {
    (void)unused;
    int64_t quota, period;
    if (group->first_version) {
        quota = read_number(group, "cpu.cfs_quota_us", 0);
        period = read_number(group, "cpu.cfs_period_us", 0);
    } else {
        struct system_file both = system_file_read("%s/cpu.max", group->folder);
        quota = system_figure(both.text, "", 1, 0);
        period = system_figure(both.text + strcspn(both.text, " "), "", 1, 0);
    }
    return quota > 0 && period > 0 ? divide_up(quota, period) : TOO_LARGE;
}

// ---- The machine and the process ----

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
    cpu_set_t allowed;
    int count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
    return (int)size_min(count, tightest("cpu", cores, 0));
}

int64_t machine_memory_limit(void) {
    return size_min(machine_bytes("MemTotal:", TOO_LARGE), tightest("memory", memory_limit, 0));
}

int64_t machine_memory_available(void) {
    int64_t available =
        size_add(machine_bytes("MemAvailable:", TOO_LARGE), machine_resident_bytes());
    return size_min(size_min(available, machine_bytes("MemTotal:", TOO_LARGE)),
                    tightest("memory", memory_available, own_bytes("RssAnon:")));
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

// ---- Huge pages ----

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int bans, exceptions;
static bool turned_off; // by us; a host that did so itself keeps its setting

static void count_request(int *counter, bool begin) {
    pthread_mutex_lock(&lock);
    *counter += begin ? 1 : -1;
    bool forbidden = bans > 0 && exceptions == 0;
    if (forbidden && prctl(PR_GET_THP_DISABLE, 0L, 0L, 0L, 0L) == 0)
        turned_off = prctl(PR_SET_THP_DISABLE, 1L, 0L, 0L, 0L) == 0;
    else if (!forbidden && turned_off)
        turned_off = prctl(PR_SET_THP_DISABLE, 0L, 0L, 0L, 0L) != 0;
    pthread_mutex_unlock(&lock);
}

void huge_pages_forbid(bool begin) {
    count_request(&bans, begin);
}

void huge_pages_make_exception(bool begin) {
    count_request(&exceptions, begin);
}

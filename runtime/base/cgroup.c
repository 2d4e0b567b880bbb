#include "base/cgroup.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/system_file.h"

struct group {
    char folder[PATH_MAX];
    bool first_version;
};

static int64_t read_number(const struct group *group, const char *name, int64_t absent) {
    return system_figure(system_file_read("%s/%s", group->folder, name).text, "", 1, absent);
}

static bool lists(char *controllers, const char *wanted) {
    while (controllers)
        if (strcmp(strsep(&controllers, ","), wanted) == 0)
            return true;
    return false;
}

typedef int64_t group_measure(const struct group *group, int64_t argument);

// Each line is "ID:CONTROLLERS:PATH", with no controllers in the second version. In a container
// the mount itself may be the group, and the folders below it missing.
static int64_t tightest(const char *controller, group_measure *measure, int64_t argument) {
    struct system_file file = system_file_read("/proc/self/cgroup");
    int64_t least = TOO_LARGE;
    for (char *lines = file.text; lines;) {
        char *path = strsep(&lines, "\n");
        strsep(&path, ":");
        char *controllers = strsep(&path, ":");
        struct group group = {.first_version = path && *controllers};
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

static int64_t memory_limit(const struct group *group, int64_t unused) {
    (void)unused;
    if (!group->first_version)
        return size_min(read_number(group, "memory.max", TOO_LARGE),
                        read_number(group, "memory.high", TOO_LARGE));
    int64_t limit = read_number(group, "memory.limit_in_bytes", TOO_LARGE);
    return limit > TOO_LARGE / 2 ? TOO_LARGE : limit; // no limit is the largest number of pages
}

// Cached files count as used, but the kernel drops them before it enforces a limit.
static int64_t memory_available(const struct group *group, int64_t own_bytes) {
    static const char *const reclaimable[2][3] = {
        {"inactive_file ", "active_file ", "slab_reclaimable "},
        {"total_inactive_file ", "total_active_file "}};
    int64_t limit = memory_limit(group, 0);
    if (limit == TOO_LARGE)
        return limit;
    const char *usage = group->first_version ? "memory.usage_in_bytes" : "memory.current";
    int64_t others = size_max(read_number(group, usage, 0) - own_bytes, 0);
    struct system_file parts = system_file_read("%s/memory.stat", group->folder);
    const char *const *labels = reclaimable[group->first_version];
    for (size_t index = 0; index < COUNT_OF(*reclaimable) && labels[index]; index++)
        others = size_max(others - system_figure(parts.text, labels[index], 1, 0), 0);
    return size_max(limit - others, 0);
}

static int64_t cores(const struct group *group, int64_t unused) {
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

int64_t cgroup_memory_limit(void) {
    return tightest("memory", memory_limit, 0);
}

int64_t cgroup_memory_available(int64_t own_bytes) {
    return tightest("memory", memory_available, own_bytes);
}

int64_t cgroup_cores(void) {
    return tightest("cpu", cores, 0);
}

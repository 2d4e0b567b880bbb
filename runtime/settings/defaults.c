// What follows from a session's settings, with the defaults filled in.
#include "base/error.h"
#include "base/machine.h"
#include "settings/settings.h"

int settings_threads(const struct session_settings *settings) {
    int64_t given = settings->all_devices.threads;
    return (int)(given ? given : size_min(machine_cores(), MOST_THREADS));
}

uint64_t settings_seed(const struct session_settings *settings) {
    return settings->seed == NO_SEED ? 0 : (uint64_t)settings->seed;
}

struct device_settings settings_of_device(const struct session_settings *settings, int device) {
    struct device_settings own = settings->device[device];
    if (own.pool == NOT_GIVEN)
        own.pool = settings->all_devices.pool;
    if (own.pool_bytes == 0)
        own.pool_bytes = settings->all_devices.pool_bytes;
    return own;
}

bool settings_limit_pools(const struct session_settings *settings) {
    for (int device = 0; device < MOST_DEVICES; device++)
        if (settings_of_device(settings, device).pool_bytes > 0)
            return true;
    return false;
}

struct plan_options settings_plan_options(const struct session_settings *settings) {
    int towers = (int)size_max(settings->towers, 1);
    struct plan_options options = {
        .policy = settings->policy == NOT_GIVEN ? POLICY_LEAN : settings->policy,
        .processor = {settings->kernels == NOT_GIVEN ? instruction_set_best()
                                                     : (enum instruction_set)settings->kernels,
                      (int)size_max(settings_threads(settings) / towers, 1), NULL},
        .towers = towers,
        .general_convolution = settings->convolution == CONVOLUTION_IM2COL,
        .no_fusion = settings->no_fusion,
        .holds_all = settings->hold == HOLD_ALL,
        .no_split = settings->no_split,
        .bf16 = settings->precision == PRECISION_BF16,
    };
    for (int device = 0; device < MOST_DEVICES; device++)
        options.device_threads[device] = (int)settings->device[device].threads;
    return options;
}

tly_status settings_check_kernels(const struct session_settings *settings) {
    if (settings->kernels == NOT_GIVEN ||
        instruction_set_runs_here((enum instruction_set)settings->kernels))
        return TLY_OK;
    return FAIL(TLY_INVALID, "kernels: this machine cannot run %s",
                instruction_set_names[settings->kernels]);
}

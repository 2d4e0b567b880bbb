// Finds a setting's row, and turns its text into its field and back.
#include "settings/settings.h"

#include <string.h>

#include "base/display.h"
#include "base/error.h"
#include "base/machine.h"

enum { MOST_ROWS_A_USER = 128 };

struct settings settings_default(unsigned user) {
    struct settings settings = {0};
    for (const struct setting *row = setting_table; row->uses; row++) {
        void *field = (char *)&settings + row->offset;
        if (row->type == SETTING_INTEGER)
            *(int64_t *)field = (int64_t)row->absent;
        if (row->type == SETTING_NUMBER)
            *(double *)field = row->absent;
        if (row->type == SETTING_CHOICE)
            *(int *)field = NOT_GIVEN;
    }
    for (int device = 0; device < MOST_DEVICES; device++)
        settings.session.device[device] = settings.session.all_devices;
    for (const struct setting *row = setting_table; row->uses; row++)
        if (row->uses & user && row->fallback)
            setting_read(row, NONE, row->fallback, &settings);
    return settings;
}

int device_prefix(const char **key) {
    for (int device = 0; device < MOST_DEVICES; device++) {
        size_t length = strlen(device_names[device]);
        if (strncmp(*key, device_names[device], length) == 0 && (*key)[length] == '.') {
            *key += length + 1;
            return device;
        }
    }
    return NONE;
}

tly_status setting_find(unsigned user, const char *key, const struct setting **found, int *device) {
    *device = device_prefix(&key);
    char name[64];
    snprintf(name, sizeof name, "%s", key);
    for (char *underscore = name; (underscore = strchr(underscore, '_'));)
        *underscore = '-';
    const char *names[MOST_ROWS_A_USER + 1] = {0};
    int count = 0;
    for (const struct setting *row = setting_table; row->uses; row++) {
        if (!(row->uses & user) || count == MOST_ROWS_A_USER)
            continue;
        names[count++] = row->name;
        if (!text_same_word(name, row->name))
            continue;
        *found = row;
        if (*device != NONE && !(row->uses & PER_DEVICE))
            return FAIL(TLY_INVALID, "%s is an option of the whole session, not of one device",
                        key);
        return TLY_OK;
    }
    return FAIL(TLY_INVALID, "there is no option '%.60s'; %s", key, text_suggest(name, names).text);
}

static tly_status read_word(const char *text, const char *const *words, int *index) {
    *index = text_find_word(text, words);
    if (*index >= 0)
        return TLY_OK;
    return FAIL(TLY_INVALID, "unknown value '%.60s'; %s", text, text_suggest(text, words).text);
}

static tly_status check_range(const struct setting *row, double value, const char *text) {
    if (row->most != 0 && (value < row->least || value > row->most))
        return FAIL(TLY_INVALID, "%s is not from %s to %s", text, text_of_number(row->least).text,
                    text_of_number(row->most).text);
    if (value < row->least)
        return FAIL(TLY_INVALID, "%s is less than %s", text, text_of_number(row->least).text);
    return TLY_OK;
}

static tly_status read_limit(const char *text, bool takes_fraction, int64_t *bytes) {
    double fraction;
    if (text_same_word(text, "none")) {
        *bytes = 0;
        return TLY_OK;
    }
    if (takes_fraction && text_to_number(text, &fraction) && fraction > 0 && fraction <= 1)
        *bytes = (int64_t)(fraction * (double)machine_memory_limit());
    else
        TRY(text_to_size(text, bytes));
    *bytes = size_max(*bytes, 1); // 0 would mean none
    return TLY_OK;
}

static tly_status read_steps(const char *text, struct span *steps) {
    char first[32];
    size_t length = strcspn(text, "-");
    snprintf(first, sizeof first, "%.*s", (int)length, text);
    const char *last = text[length] ? text + length + 1 : first;
    steps->end = TOO_LARGE;
    if (!text_to_integer(first, &steps->first) || (*last && !text_to_integer(last, &steps->end)) ||
        steps->end < steps->first)
        return FAIL(TLY_INVALID,
                    "'%.60s' is not a step or a range of steps, such as 5, 1-3 or 100-", text);
    steps->end = size_add(steps->end, 1);
    return TLY_OK;
}

static tly_status read_device_setting(const char *text, struct settings *settings) {
    const char *equals = strchr(text, '=');
    if (!equals || strncmp(text, "cpu:", strlen("cpu:")) != 0)
        return FAIL(TLY_INVALID, "write %.60s as in cpu:1.pool_size=64MiB", text);
    char key[64];
    snprintf(key, sizeof key, "%.*s", (int)(equals - text), text);
    const struct setting *row;
    int device;
    TRY(setting_find(SESSION, key, &row, &device));
    return setting_read(row, device, equals + 1, settings);
}

tly_status setting_read(const struct setting *row, int device, const char *text,
                        struct settings *settings) {
    static const char *const no_or_yes[] = {"no", "yes", NULL};
    char *field = (char *)settings + row->offset;
    if (device != NONE)
        field += (char *)&settings->session.device[device] - (char *)&settings->session.all_devices;
    if (!text)
        text = row->type == SETTING_FLAG ? "yes" : "";
    if (!*text)
        return FAIL(TLY_INVALID, "the value is empty");
    int index;
    switch (row->type) {
    case SETTING_FLAG:
    case SETTING_NEGATED_FLAG:
        index = text_find_word(text, no_or_yes);
        *(bool *)field = index == (row->type == SETTING_FLAG);
        return index >= 0 ? TLY_OK : FAIL(TLY_INVALID, "'%.60s' is neither yes nor no", text);
    case SETTING_TEXT:
        if (row->words)
            TRY(read_word(text, row->words, &index));
        *(const char **)field = row->words ? row->words[index] : text;
        return TLY_OK;
    case SETTING_CHOICE:
        return read_word(text, row->words, (int *)field);
    case SETTING_INTEGER:
        if (!text_to_integer(text, (int64_t *)field))
            return FAIL(TLY_INVALID, "'%.60s' is not a whole number", text);
        return check_range(row, (double)*(int64_t *)field, text);
    case SETTING_NUMBER:
        if (row->absent != 0 && text_same_word(text, "none")) {
            *(double *)field = row->absent;
            return TLY_OK;
        }
        if (!text_to_number(text, (double *)field))
            return FAIL(TLY_INVALID, "'%.60s' is not a number", text);
        return check_range(row, *(double *)field, text);
    case SETTING_SIZE:
        TRY(text_to_size(text, (int64_t *)field));
        return check_range(row, (double)*(int64_t *)field, text);
    case SETTING_LIMIT:
    case SETTING_POOL_LIMIT:
        return read_limit(text, row->type == SETTING_POOL_LIMIT, (int64_t *)field);
    case SETTING_STEPS:
        return read_steps(text, (struct span *)field);
    default:
        return read_device_setting(text, settings);
    }
}

const char *setting_text(const struct setting *row, const struct settings *settings,
                         struct short_text *buffer) {
    const void *field = (const char *)settings + row->offset;
    switch (row->type) {
    case SETTING_FLAG:
        return *(const bool *)field ? "yes" : NULL;
    case SETTING_TEXT:
        return *(const char *const *)field;
    case SETTING_CHOICE:
        return *(const int *)field != NOT_GIVEN ? row->words[*(const int *)field] : NULL;
    case SETTING_NUMBER:
        *buffer = text_of_number(*(const double *)field);
        return *(const double *)field != row->absent ? buffer->text : NULL;
    case SETTING_INTEGER:
    case SETTING_SIZE:
    case SETTING_POOL_LIMIT:
        *buffer = text_of_integer(*(const int64_t *)field);
        return *(const int64_t *)field != (int64_t)row->absent ? buffer->text : NULL;
    default: // no row of the other types is stored or required
        return NULL;
    }
}

// ---- What follows from a session's settings, with the defaults filled in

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

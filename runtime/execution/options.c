// Changes a session's settings.
#include <errno.h>
#include <string.h>

#include "base/error.h"
#include "base/output.h"
#include "execution/state.h"

static void apply(tly_session *session, const struct session_settings *settings) {
    session->settings = *settings;
    session->allocator.poison = settings->poison;
}

void session_configure(tly_session *session, const struct session_settings *settings) {
    forget_plans(session);
    stop_threads(session);
    apply(session, settings);
}

const struct session_settings *session_settings(const tly_session *session) {
    return &session->settings;
}

void session_set_run_steps(tly_session *session, int64_t steps) {
    session->settings.run_steps = steps;
}

static tly_status set_step(tly_session *session, const char *text) {
    int64_t step;
    if (!text_to_integer(text, &step) || step < 0 || step > INT64_MAX / 2)
        return FAIL(TLY_INVALID, "step: '%.60s' is not a whole number from 0 up", text);
    session->step = step;
    session->half_updated = session->moved_statistics = false; // resuming sets the step
    return TLY_OK;
}

static tly_status set_metadata(tly_session *session, const char *key, const char *text) {
    json_t *value = json_string(text);
    if (value && json_object_set_new(session->metadata, key, value) == 0)
        return TLY_OK;
    return errno == ENOMEM ? OUT_OF_MEMORY()
                           : FAIL(TLY_INVALID, "metadata.%.60s: metadata must be UTF-8", key);
}

tly_status tly_session_set(tly_session *session, const char *key, const char *value) {
    static const char metadata_prefix[] = "metadata.";
    if (!session || !key || !value)
        return FAIL(TLY_INVALID, "setting an option takes a session, a key and a value");
    errno = 0;
    if (strncmp(key, metadata_prefix, sizeof metadata_prefix - 1) == 0)
        return set_metadata(session, key + sizeof metadata_prefix - 1, value);
    if (text_same_word(key, "step"))
        return set_step(session, value);
    if (text_same_word(key, "trace")) {
        TRY(output_check(value, OUTPUT_TRACE, session->settings.overwrite, NULL));
        return journal_open(&session->allocator.journal, value);
    }

    const struct setting *row;
    int device;
    TRY(setting_find(SESSION, key, &row, &device));
    struct settings settings = {.session = session->settings};
    if (setting_read(row, device, value, &settings) != TLY_OK)
        return FAIL(TLY_INVALID, "%s: %s", key, tly_error());
    TRY(settings_check_kernels(&settings.session));
    if (row->uses & KEEPS_PLANS)
        apply(session, &settings.session);
    else
        session_configure(session, &settings.session);
    return TLY_OK;
}

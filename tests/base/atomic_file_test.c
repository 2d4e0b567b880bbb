#include "tests/support/test.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/atomic_file.h"
#include "base/error.h"

static tly_status write_text(void *text, FILE *stream, const char *path) {
    (void)path;
    fputs(text, stream);
    return TLY_OK;
}

static tly_status give_up(void *context, FILE *stream, const char *path) {
    (void)context;
    fputs("half", stream);
    return FAIL(TLY_INVALID, "%s: gave up", path);
}

static tly_status get_killed(void *context, FILE *stream, const char *path) {
    (void)context, (void)path;
    fputs("a draft that is longer than the next", stream);
    fflush(stream);
    return (tly_status)raise(SIGKILL);
}

static void assert_only_file(const char *folder, const char *contents) {
    assert_string_equal(shell("ls -A $SCRATCH/%s", folder).output, "file\n");
    assert_string_equal(file_contents(scratch_path(formatted("%s/file", folder)), NULL), contents);
}

static void a_link_is_followed_and_permissions_are_kept(void **state) {
    (void)state;
    const char *path = scratch_text("linked/file", "old"), *link = scratch_path("link");
    assert_int_equal(chmod(path, 0640), 0);
    assert_int_equal(symlink(path, link), 0);
    assert_ok(atomic_file_write(link, write_text, "new"));
    assert_only_file("linked", "new");
    assert_string_equal(shell("stat -c %%a %s", path).output, "640\n");
}

static void a_link_to_no_file_is_followed(void **state) {
    (void)state;
    shell("cd $SCRATCH && mkdir dangling links && ln -s ../dangling/file links/second && "
          "ln -s $SCRATCH/links/second first && ln -s absent/file nowhere && ln -s loop loop");
    assert_ok(atomic_file_try(scratch_path("first")));
    assert_ok(atomic_file_write(scratch_path("first"), write_text, "new"));
    assert_only_file("dangling", "new");
    assert_int_equal(shell("cd $SCRATCH && test -L first -a -L links/second").status, 0);
    assert_status(atomic_file_try(scratch_path("nowhere")), TLY_FAILED);
    assert_status(atomic_file_try(scratch_path("loop")), TLY_FAILED);
}

static tly_status write_and_block_the_name(void *text, FILE *stream, const char *path) {
    mkdir(path, 0700);
    return write_text(text, stream, path);
}

static void a_finished_draft_outlives_a_failed_rename(void **state) {
    (void)state;
    const char *path = scratch_text("blocked/file", "");
    for (int number = 1; number <= 2; number++) {
        remove(path);
        assert_status(
            atomic_file_write(path, write_and_block_the_name, (void *)formatted("run %d", number)),
            TLY_FAILED);
        assert_contains(tly_error(), formatted("blocked/rescued-%d-file", number));
    }
    remove(path);
    assert_ok(atomic_file_write(path, write_text, "later"));
    assert_string_equal(shell("cat $SCRATCH/blocked/rescued-*").output, "run 1run 2");
}

static bool become_another_user(const char *path) {
    (void)path;
    return setuid(65534) == 0;
}

static bool mount_it_on_itself(const char *path) {
    return unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 && mount(path, path, "", MS_BIND, NULL) == 0;
}

// In a child, which not every system lets make the obstacle.
static void check_obstacle(const char *folder, bool (*make)(const char *), const char *cause) {
    enum { FOUND, MISSED, NOT_ALLOWED };
    const char *path = scratch_text(formatted("%s/file", folder), "old");
    shell("cd $SCRATCH && chmod a+x . && chmod 1777 %s && chmod 666 %s", folder, path);
    pid_t child = fork();
    if (child == 0) {
        if (!make(path) || access(path, W_OK) != 0)
            _exit(NOT_ALLOWED);
        bool found = atomic_file_try(path) == TLY_FAILED && strstr(tly_error(), cause);
        _exit(found && atomic_file_write(path, write_text, "new") == TLY_FAILED ? FOUND : MISSED);
    }
    int status = -1;
    waitpid(child, &status, 0);
    if (WEXITSTATUS(status) == NOT_ALLOWED)
        skip();
    assert_int_equal(status, FOUND);
    assert_string_equal(shell("cat %s $SCRATCH/%s/rescued-1-file", path, folder).output, "oldnew");
}

static void a_trial_finds_another_users_file_in_a_sticky_folder(void **state) {
    (void)state;
    check_obstacle("sticky", become_another_user, "sticky folder");
}

static void a_trial_finds_a_file_that_is_a_mount_point(void **state) {
    (void)state;
    check_obstacle("mounted", mount_it_on_itself, "mount point");
}

static void a_failure_leaves_the_old_file_and_no_litter(void **state) {
    (void)state;
    const char *path = scratch_text("failed/file", "old");
    assert_status(atomic_file_write(path, give_up, NULL), TLY_INVALID);
    assert_only_file("failed", "old");

    // A limit on file size fails writes just as a full disk does.
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, before.rlim_max});
    tly_status status = atomic_file_write(path, write_text, "more than four bytes");
    setrlimit(RLIMIT_FSIZE, &before);
    assert_status(status, TLY_FAILED);
    assert_contains(tly_error(), formatted("%s: cannot write: File too large", path));
    assert_only_file("failed", "old");
}

static void the_next_write_clears_up_after_a_kill(void **state) {
    (void)state;
    const char *path = scratch_text("killed/file", "old");
    pid_t child = fork();
    if (child == 0)
        _exit((int)atomic_file_write(path, get_killed, NULL));
    int status;
    waitpid(child, &status, 0);
    assert_true(WIFSIGNALED(status));
    assert_string_equal(file_contents(path, NULL), "old");
    assert_ok(atomic_file_write(path, write_text, "new"));
    assert_only_file("killed", "new");
}

static void a_trial_finds_bad_paths_and_changes_nothing(void **state) {
    (void)state;
    const char *path = scratch_text("tried/file", "old");
    assert_ok(atomic_file_try(path));
    assert_ok(atomic_file_try(scratch_path(formatted("tried/%0255d", 0))));
    assert_status(atomic_file_try(scratch_path("tried/absent/file")), TLY_FAILED);
    assert_contains(tly_error(), "absent/file: cannot write: No such file");
    assert_status(atomic_file_try(scratch_path("tried")), TLY_FAILED);
    assert_contains(tly_error(), "Is a directory");
    assert_status(atomic_file_try(scratch_path("tried/new/")), TLY_FAILED);
    assert_status(atomic_file_try(scratch_path(formatted("tried/%0300d", 0))), TLY_FAILED);
    assert_status(atomic_file_try(""), TLY_FAILED);
    assert_only_file("tried", "old");
}

static void a_reservation_holds_blocks_under_no_name(void **state) {
    (void)state;
    const char *path = scratch_text("reserved/file", "old");
    int held;
    assert_ok(atomic_file_reserve(path, 1 << 20, &held));
    assert_only_file("reserved", "old");
    if (held < 0) // this file system cannot
        skip();
    struct stat facts;
    assert_int_equal(fstat(held, &facts), 0);
    assert_true(facts.st_blocks * 512 >= 1 << 20);
    close(held);
}

static void a_pipe_is_written_to_and_not_replaced(void **state) {
    (void)state;
    int ends[2];
    char read_back[8] = "";
    assert_int_equal(pipe(ends), 0);
    assert_ok(atomic_file_write(formatted("/proc/self/fd/%d", ends[1]), write_text, "piped"));
    assert_int_equal(read(ends[0], read_back, sizeof read_back), 5);
    assert_string_equal(read_back, "piped");
}

static void *write_often(void *path) {
    for (int round = 0; round < 20; round++)
        if (atomic_file_write(path, write_text, "whole") != TLY_OK)
            return path;
    return NULL;
}

static void writers_of_one_file_take_turns(void **state) {
    (void)state;
    void *path = (void *)scratch_text("shared/file", "old"), *failed;
    pthread_t other;
    assert_int_equal(pthread_create(&other, NULL, write_often, path), 0);
    assert_null(write_often(path));
    pthread_join(other, &failed);
    assert_null(failed);
    assert_only_file("shared", "whole");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_link_is_followed_and_permissions_are_kept),
        cmocka_unit_test(a_link_to_no_file_is_followed),
        cmocka_unit_test(a_finished_draft_outlives_a_failed_rename),
        cmocka_unit_test(a_trial_finds_another_users_file_in_a_sticky_folder),
        cmocka_unit_test(a_trial_finds_a_file_that_is_a_mount_point),
        cmocka_unit_test(a_failure_leaves_the_old_file_and_no_litter),
        cmocka_unit_test(the_next_write_clears_up_after_a_kill),
        cmocka_unit_test(a_trial_finds_bad_paths_and_changes_nothing),
        cmocka_unit_test(a_reservation_holds_blocks_under_no_name),
        cmocka_unit_test(a_pipe_is_written_to_and_not_replaced),
        cmocka_unit_test(writers_of_one_file_take_turns),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

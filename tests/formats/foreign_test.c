// Files that cannot be read or written are refused for their real cause.
#include <unistd.h>

#include "base/arithmetic.h"
#include "formats/checkpoint.h"
#include "tests/execution/trainer.h"

static void other_frameworks_files_are_named_with_their_export(void **state) {
    (void)state;
    static const struct {
        const char *name, *opening, *format, *for_model, *for_weights;
    } cases[] = {
        {"net.pth", "PK\3\4", "PyTorch", "torch.onnx.export(", "save_model("},
        {"net.PT", "anything", "PyTorch", "torch.onnx.export(", "save_model("},
        {"net.bin", "\x80\2\x8A\x0A", "PyTorch", "torch.onnx.export(", "save_model("},
        {"net.keras", "PK\3\4", "Keras", "model.export(", "model.export("},
        {"net.h5", "\x89HDF\r\n", "Keras", "model.export(", "model.export("},
    };
    struct trainer trainer;
    trainer_open(&trainer, RESIDUAL_MODEL, "");
    tly_graph *graph;
    for (size_t index = 0; index < 2 * COUNT_OF(cases); index++) {
        const char *path = scratch_text(cases[index / 2].name, cases[index / 2].opening);
        assert_int_equal(truncate(path, index % 2 ? 5 * MIB : 100), 0);
        assert_status(tly_graph_load(path, &graph), TLY_INVALID);
        assert_contains(tly_error(), cases[index / 2].format);
        assert_contains(tly_error(), cases[index / 2].for_model);
        assert_status(tly_session_load(trainer.session, path, NULL), TLY_INVALID);
        assert_contains(tly_error(), cases[index / 2].format);
        assert_contains(tly_error(), cases[index / 2].for_weights);
    }
    assert_status(tly_graph_load(scratch_path("absent.pth"), &graph), TLY_INVALID);
    assert_contains(tly_error(), "No such file");

    assert_ok(tly_session_save(trainer.session, scratch_path("ours.pt")));
    assert_ok(tly_session_load(trainer.session, scratch_path("ours.pt"), NULL));
    assert_ok(tly_session_save(trainer.session, scratch_path("ours.safetensors")));
    assert_status(tly_graph_load(scratch_path("ours.safetensors"), &graph), TLY_INVALID);
    assert_contains(tly_error(), "holds weights and no model");
    trainer_close(&trainer);
}

static void a_name_that_is_not_utf8_trains_but_is_not_saved(void **state) {
    (void)state;
    struct trainer trainer;
    trainer_open(&trainer, "input 12x12x3 # \xE9\nconv 4 name=caf\xE9\ndense 3\n", "");
    trainer_step(&trainer, 2);
    const char *path = scratch_path("latin.safetensors");
    assert_status(checkpoint_try_path(path, trainer.graph), TLY_INVALID);
    assert_contains(tly_error(), "model.net:2: the name that begins 'caf' is not UTF-8");
    assert_status(tly_session_save(trainer.session, path), TLY_INVALID);
    assert_ok(tly_session_save(trainer.session, scratch_path("latin.weights")));
    trainer_close(&trainer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(other_frameworks_files_are_named_with_their_export),
        cmocka_unit_test(a_name_that_is_not_utf8_trains_but_is_not_saved),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

"""Plans, fits and trace queries, against the command."""

import contextlib
import copy
import html
import io
import os
import signal
import threading
from pathlib import Path

import numpy as np
import tensortally as tly
from support import InScratch, command


class Jobs(InScratch):
    def setUp(self):
        super().setUp()
        self.said = io.StringIO()
        redirection = contextlib.redirect_stderr(self.said)
        redirection.__enter__()
        self.addCleanup(redirection.__exit__, None, None, None)

    def test_floats_are_asked_about_after_training_on_twelve_bits(self):
        pixels = self.images.astype(np.uint16) * 16
        for path, picture in zip(sorted(Path("pictures").glob("*/*")), pixels, strict=True):
            path.write_bytes(b"P6 5 6 65535\n" + picture.transpose(1, 2, 0).astype(">u2").tobytes())
        model = tly.Model("model.net")
        model.fit("pictures", pixel_range="0:4095")
        with self.assertRaisesRegex(tly.Error, "0:4095"):
            model.predict(pixels / 65535)
        found = model.predict(pixels / 4095, normalized=False)
        np.testing.assert_allclose(found, model.predict("pictures"), atol=1e-4)

    def test_a_plan_is_the_commands(self):
        plan = tly.Model("photos.net", optimizer="sgd lr=0.1").plan(batch=4, no_fusion=True)
        options = ["--optimizer", "sgd lr=0.1", "--batch", 4, "--no-fusion"]
        (expected,) = command("plan", "photos.net", *options)
        self.assertEqual(plan.keys(), expected.keys())
        for key in ("tensor_peak_bytes", "peak_by_category", "layers"):
            self.assertEqual(plan[key], expected[key])
        self.assertIn("tensor peak", plan.text())

    def test_a_fit_is_the_commands_and_the_model_keeps_it(self):
        model, steps = tly.Model("model.net"), []
        result = model.fit(Path("pictures"), epochs=8, validation=0.25, progress=steps.append)
        options = ["--epochs", 8, "--validation", 0.25, "--save", "after.safetensors"]
        expected = command("train", "model.net", "--data", "pictures", *options)[-1]
        self.assertEqual(result.keys(), expected.keys() - {"saved"})
        self.assertEqual(result["eval_loss"], expected["eval_loss"])
        self.assertEqual(max(each.get("step", 0) for each in steps), result["steps"])
        self.assertIn("epoch 8/8", self.said.getvalue())
        saved = tly.Model("model.net", weights="after.safetensors")
        self.assert_same_state(model.state_dict(), saved.state_dict())
        np.testing.assert_array_equal(model.predict(self.images).argmax(1), self.labels)
        self.assertEqual(model.evaluate("pictures")["accuracy"], 1)
        self.assertEqual(model.plan()["layers"][-2]["shape"], [1, 1, 3])

    def test_keep_best_leaves_the_best_epoch_in_the_model(self):
        options = {"epochs": 6, "eval": "pictures", "keep_best": "accuracy"}
        model, twin = tly.Model("model.net"), tly.Model("model.net")
        model.fit("pictures", **options)
        twin.fit("pictures", save="run.safetensors", **options)
        best, last = (tly.Model("model.net", f"run{end}.safetensors") for end in (".best", ""))
        self.assert_same_state(model.state_dict(), best.state_dict())
        self.assertNotEqual(*(each.predict(self.images).tolist() for each in (model, last)))

    def test_a_fit_starts_from_the_models_weights(self):
        model = tly.Model("model.net", classes=3)
        model.step(self.images, self.labels)
        before = model.state_dict()
        model.fit("pictures", steps=0)
        self.assert_same_state(model.state_dict(), before)

    def test_a_failed_fit_leaves_the_model_as_it_was(self):
        model, twin = tly.Model("model.net", classes=3), tly.Model("model.net", classes=3)
        for _ in range(2):
            self.assertRaisesRegex(tly.Error, "absent", model.fit, "absent")
            model.step(self.images, self.labels)
            twin.step(self.images, self.labels)
        self.assert_same_state(model.state_dict(), twin.state_dict())

    def test_a_fit_that_fails_late_keeps_its_last_whole_step(self):
        model, twin = tly.Model("model.net"), tly.Model("model.net")
        steps = []

        def remove_the_pictures(progress):
            steps.append(progress["step"])
            if progress["step"] == 4:
                os.rename("pictures", "gone")

        with self.assertRaises(tly.Error):
            model.fit("pictures", epochs=50, cache=0, progress=remove_the_pictures)
        twin.fit("gone", steps=steps[-1])
        self.assertGreaterEqual(steps[-1], 4)
        self.assert_same_state(model.state_dict(), twin.state_dict())

    def test_keep_best_serves_any_name_and_a_resumed_run(self):
        options = {"eval": "pictures", "keep_best": "accuracy"}
        model, resumed = tly.Model("model.net"), tly.Model("model.net")
        model.fit("pictures", epochs=6, save="b.ckpt", **options)
        resumed.fit("pictures", epochs=7, resume="b.ckpt", eval="pictures")
        best = tly.Model("model.net", "b.ckpt.best.safetensors")
        self.assert_same_state(model.state_dict(), best.state_dict())
        self.assert_same_state(resumed.state_dict(), best.state_dict())

    def test_an_interrupted_fit_never_takes_another_runs_best(self):
        options = {"eval": "pictures", "keep_best": "loss", "save": "a.safetensors"}
        tly.Model("model.net").fit("pictures", epochs=2, **options)
        model, twin = tly.Model("model.net"), tly.Model("model.net")
        with self.assertRaises(ZeroDivisionError):
            model.fit("pictures", progress=lambda news: 1 / (news["step"] - 1), **options)
        twin.fit("pictures", steps=1)
        self.assert_same_state(model.state_dict(), twin.state_dict())

    def test_what_a_fit_trained_on_is_never_held_out_later(self):
        model = tly.Model("model.net")
        first = model.fit("pictures", validation=0.25, seed=3)
        model.save("fitted.safetensors")
        for each in model, copy.copy(model), tly.Model("model.net", "fitted.safetensors"):
            scores = each.evaluate("pictures")
            self.assertAlmostEqual(scores["unseen"]["loss"], first["eval_loss"], places=6)
            self.assertEqual(scores["trained_on"] + scores["unseen"]["count"], scores["count"])
            each.fit("pictures", validation=0.25, seed=4)
            self.assertEqual(each.evaluate("pictures")["trained_on"], scores["trained_on"])
            self.assertEqual(each.evaluate("pictures", validation=0.5)["trained_on"], 0)

    def test_a_copy_is_a_model_of_its_own(self):
        model = tly.Model("model.net")
        model.fit("pictures")
        twin, before = copy.copy(model), model.predict(self.images)
        model.fit("pictures")
        np.testing.assert_array_equal(twin.predict(self.images), before)
        self.assertFalse(np.array_equal(model.predict(self.images), before))

    def test_a_fits_own_options_end_with_it(self):
        model = tly.Model("model.net")
        model.fit("pictures", freeze="conv1")
        before = model.state_dict()["conv1.weight"]
        model.step(self.images, self.labels)
        self.assertFalse(np.array_equal(model.state_dict()["conv1.weight"], before))

    def test_ctrl_c_stops_a_fit_and_keeps_its_steps(self):
        model, begun = tly.Model("model.net", classes=3), threading.Event()
        before = model.state_dict()

        def interrupt():  # this can run only while the library leaves the interpreter free
            begun.wait()
            os.kill(os.getpid(), signal.SIGINT)

        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        self.addCleanup(signal.signal, signal.SIGINT, handler)
        threading.Thread(target=interrupt, daemon=True).start()
        with self.assertRaises(KeyboardInterrupt):
            model.fit("pictures", epochs=10**9, progress=lambda news: news["step"] and begun.set())
        self.assertFalse(np.array_equal(model.state_dict()["dense1.bias"], before["dense1.bias"]))

    def test_an_exception_in_progress_stops_at_its_step(self):
        model, twin = tly.Model("model.net"), tly.Model("model.net")
        with self.assertRaises(ZeroDivisionError):
            model.fit("pictures", epochs=50, progress=lambda news: 1 / (news["step"] - 4))
        twin.fit("pictures", steps=4)
        self.assert_same_state(model.state_dict(), twin.state_dict())

    def test_a_budget_leaves_out_the_interpreter(self):
        ballast = np.ones(64 << 20, np.uint8)
        model = tly.Model("model.net", budget="24MiB", threads=1)
        self.assertTrue(model.plan()["fits"])
        self.assertGreater(model.fit("pictures")["process_peak_bytes"], ballast.nbytes)

    def test_failures_carry_the_librarys_message(self):
        Path("bad.net").write_text("input 4x4x1\ncnov 3\n")
        self.assertRaisesRegex(tly.Error, "bad.net:2: .*'conv'", tly.Model, "bad.net")
        self.assertRaisesRegex(tly.Error, "did you mean 'budget'", tly.Model, "model.net", budgt=1)
        self.assertRaisesRegex(tly.Error, "NUL", tly.Model("model.net").plan, data="a\0b")
        self.assertRaisesRegex(tly.Error, "absent", tly.Trace("absent").summary)
        with self.assertRaisesRegex(tly.Error, "smallest budget") as caught:
            tly.Model("photos.net").plan(budget="1MiB")
        self.assertEqual(caught.exception.status, 3)
        self.assertGreater(caught.exception.result["smallest_budget_bytes"], 1 << 20)

    def test_a_traces_answers_are_the_commands(self):
        with tly.Model("model.net", classes=3, trace="run.jsonl") as model:
            model.step(self.images, self.labels)
        trace = tly.Trace("run.jsonl")
        for answer, words in [
            (trace.summary(), ["summary"]),
            (trace.live(phase="forward"), ["live", "--phase", "forward"]),
            (trace.top(limit=3, each=True), ["top", "-n", 3, "--each"]),
            (trace.why("conv1"), ["why", "conv1"]),
            (trace.diff(trace), ["diff", trace.path]),
            (trace.check(), ["check"]),
        ]:
            self.assertEqual([answer], command("trace", *words, trace.path))
        trace.export("run.csv")
        self.assertIn("conv1.weight", Path("run.csv").read_text())
        Path("leak.jsonl").write_text('{"event":"alloc","id":1,"bytes":8}\n')
        self.assertFalse(tly.Trace("leak.jsonl").check()["ok"])
        self.assertIn("never freed", tly.Trace("leak.jsonl").check().text())

    def test_a_notebook_is_given_the_page(self):
        plan = tly.Model("model.net").plan(trace="plan.jsonl")
        tly.Trace("plan.jsonl").report("trace.html")
        for shown in (plan, tly.Trace("plan.jsonl")):
            start, _, page = shown._repr_html_().partition('srcdoc="')
            page, _, end = page.partition('"')
            self.assertTrue(start.startswith("<iframe"))
            self.assertEqual(end, "></iframe>")
            self.assertIn("batchnorm1", html.unescape(page))
        self.assertEqual(html.unescape(page), Path("trace.html").read_text())

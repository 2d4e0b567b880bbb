"""Steps and predictions on arrays, against NumPy and the command."""

import threading
from pathlib import Path

import numpy as np
import tensortally as tly
from support import InScratch, command


def model_of(lines, **options):
    Path("own.net").write_text(lines.replace("; ", "\n") + "\n")
    return tly.Model("own.net", **options)


def cross_entropy(scores, labels):
    logs = scores - np.log(np.exp(scores).sum(1, keepdims=True))
    return -np.take_along_axis(logs, labels[:, None], 1).mean()


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Arrays(InScratch):
    def test_weights_and_images_are_in_pytorchs_layout(self):
        for channels in (1, 3, 6):
            model = model_of(f"batch 2; input 4x5x{channels}; conv 2 size=2; dense 3")
            images = self.random.normal(size=(5, channels, 4, 5))
            state = {n: self.random.normal(size=v.shape) for n, v in model.state_dict().items()}
            model.load_state_dict(state)
            windows = np.lib.stride_tricks.sliding_window_view(images, (2, 2), (2, 3))
            maps = np.einsum("nchwij,fcij->nfhw", windows, state["conv1.weight"])
            maps += state["conv1.bias"][:, None, None]
            scores = maps.reshape(5, -1) @ state["dense1.weight"].T + state["dense1.bias"]
            np.testing.assert_allclose(model.predict(images), scores, rtol=1e-4, atol=1e-4)

    def test_steps_are_the_commands(self):
        options = ["--no-shuffle", "--steps", 3, "--save", "after.safetensors"]
        lines = command("train", "model.net", "--data", "pictures", *options)
        model = tly.Model("model.net", classes=3)
        losses = [model.step(self.images[i : i + 8], self.labels[i : i + 8]) for i in (0, 8, 16)]
        np.testing.assert_allclose(losses, [line["loss"] for line in lines[:3]], rtol=1e-6)
        saved = tly.Model("model.net", "after.safetensors")
        self.assert_same_state(model.state_dict(), saved.state_dict())
        self.assertEqual(model.statistic("step"), 3)

    def test_each_loss_takes_its_own_labels(self):
        images = self.random.normal(size=(4, 2, 3, 5))
        maps, flat = self.random.random((4, 3, 3, 5)), self.random.random((4, 3))
        masks = self.random.integers(0, 3, (4, 3, 5))
        for lines, labels, loss in [
            ("dense 3; loss softmax", masks[:, 0, 0], cross_entropy),
            ("conv 3 size=1; loss pixel_softmax", masks, cross_entropy),
            ("conv 3 size=1; loss mse", maps, lambda s, y: ((s - y) ** 2).mean()),
            ("dense 1; loss mse", flat[:, 0], lambda s, y: ((s[:, 0] - y) ** 2).mean()),
            ("dense 3; loss bce", flat > 0.5, lambda s, y: (np.log1p(np.exp(s)) - s * y).mean()),
            ("dense 3; bag mean; loss softmax", np.array([2]), cross_entropy),
        ]:
            with self.subTest(lines):
                model = model_of(f"input 3x5x2; {lines}")
                model.load_state_dict(model.state_dict())
                expected = loss(model.predict(images), labels)
                self.assertAlmostEqual(model.step(images, labels), expected, places=5)

    def test_any_kind_of_array_serves(self):
        model = tly.Model("model.net", classes=3)
        model.step(self.images, self.labels)
        expected, floats = model.predict(self.images), self.images / np.float32(255)
        backwards = floats[::-1].copy()[::-1]
        for images in (
            floats,
            backwards,
            floats.astype(">f8"),
            floats.tolist(),
            OnlyDLPack(floats),
        ):
            np.testing.assert_allclose(model.predict(images), expected, atol=1e-5)

    def test_wrong_arrays_are_refused_and_change_nothing(self):
        model = tly.Model("model.net", classes=3)
        before = model.state_dict()
        for images, labels, message in [
            (self.images.transpose(0, 2, 3, 1), self.labels, "channels first"),
            (self.images[:0], self.labels[:0], r"\[N, 3, 6, 5\]"),
            (self.images.astype(int), self.labels, "float32 or uint8"),
            ("pictures", self.labels, "numbers are needed"),
            (self.images, self.labels[:5], r"labels of \[24\]"),
            (self.images, self.labels + 0.5, "whole numbers"),
            (self.images, self.labels + 2**32, "whole numbers"),
            (self.images, self.labels + 1, "3"),
        ]:
            with self.subTest(message), self.assertRaisesRegex(tly.Error, message):
                model.step(images, labels)
        changed = {name: value + 1 for name, value in before.items()}
        for state in ({**changed, "dense1.bias": np.ones(4)}, {**changed, "other": 1}, {}):
            self.assertRaises(tly.Error, model.load_state_dict, state)
        self.assert_same_state(model.state_dict(), before)
        model.load_state_dict({"dense1.bias": [1, 2, 3], "other": 1}, strict=False)
        self.assertEqual(model.state_dict()["dense1.bias"].tolist(), [1, 2, 3])
        model.close()
        self.assertRaisesRegex(tly.Error, "closed", model.predict, self.images)

    def test_weights_that_were_never_set_give_no_answers(self):
        model = tly.Model("model.net", classes=3)
        self.assertRaisesRegex(tly.Error, "no weights", model.predict, self.images)
        self.assertRaisesRegex(tly.Error, "no weights", model.evaluate, "pictures")
        self.assertRaisesRegex(AttributeError, "lr=", setattr, model, "lr", 0)

    def test_threads_may_share_a_model(self):
        model = tly.Model("model.net", classes=3)

        def train():
            for _ in range(20):
                model.step(self.images, self.labels)

        threads = [threading.Thread(target=train) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        self.assertEqual(model.statistic("step"), 60)

    def test_a_budget_holds_for_steps(self):
        lines = "input 32x32x3; conv 16; relu; conv 16; relu; avgpool global; dense 3; loss softmax"
        free, held = model_of(lines, threads=1), model_of(lines, threads=1, budget="3MiB")
        images, labels = self.random.random((64, 3, 32, 32)), np.arange(64) % 3
        self.assertAlmostEqual(free.step(images, labels), held.step(images, labels), places=5)
        self.assertGreater(free.statistic("tensor_peak_bytes"), 3 << 20)
        self.assertLess(held.statistic("tensor_peak_bytes"), 3 << 20)

"""A user's own loss, rates and batches, against the same loop in PyTorch."""

import contextlib
import copy
import io
import os
import tempfile
import unittest
from pathlib import Path

import numpy as np
import tensortally as tly
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def classifier():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3, padding=1), nn.Tanh(), nn.Conv2d(8, 8, 3, 2), nn.Tanh()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0), nn.Linear(8 * 7 * 7, 2))


def contrast(scores, labels):
    """Ties the batch together, so it would be wrong if it were taken a few rows at a time."""
    return F.cross_entropy(scores - scores.mean(0), labels) + scores.std()


class OwnLoop(unittest.TestCase):
    def setUp(self):
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(contextlib.redirect_stderr(io.StringIO()))
        self.module = classifier()
        self.images, self.labels = torch.rand(48, 3, 16, 16), torch.arange(48) % 2
        self.loader = DataLoader(TensorDataset(self.images, self.labels), batch_size=16)

    def model(self, **options):
        options = {"optimizer": "sgd lr=0.1", "normalize": "unit", **options}
        return tly.from_torch(self.module, self.images[:2], **options)

    def assert_trained_alike(self, model):
        twin = copy.deepcopy(self.module)
        model.copy_to(twin)
        torch.testing.assert_close(twin.state_dict(), self.module.state_dict(), atol=1e-5, rtol=0)

    def pytorch_step(self, function, images, labels, rate):
        self.module.zero_grad()
        loss = function(self.module(images), labels)
        loss.backward()
        torch.optim.SGD(self.module.parameters(), rate).step()
        return loss.item()

    def write_pictures(self):
        pixels = (self.images * 255).byte()
        for index in range(12):
            Path(f"pictures/{index // 6}").mkdir(parents=True, exist_ok=True)
            picture = Image.fromarray(pixels[index].permute(1, 2, 0).numpy())
            picture.save(f"pictures/{index // 6}/{index:02}.png")
        return pixels[:12] / 255, torch.arange(12) // 6

    def test_a_loss_function_sees_the_whole_batch_under_a_budget(self):
        model = self.model(loss=contrast, budget="400KiB", threads=1)
        for rate in (0.3, None):
            expected = self.pytorch_step(contrast, self.images, self.labels, rate or 0.1)
            self.assertAlmostEqual(model.step(self.images, self.labels, lr=rate), expected, 4)
        self.assertLess(model.statistic("tensor_peak_bytes"), 400 << 10)
        self.assert_trained_alike(model)

    def test_a_loss_function_serves_maps_and_any_labels(self):
        self.module = self.module[:3]
        targets = torch.rand(48, 8, 7, 7)
        model = self.model(loss=lambda scores, labels: F.l1_loss(scores, labels["maps"]))
        model.step(self.images, {"maps": targets})
        self.pytorch_step(F.l1_loss, self.images, targets, 0.1)
        self.assert_trained_alike(model)

    def test_a_loss_function_serves_a_folder(self):
        images, labels = self.write_pictures()
        model = self.model(loss=contrast, batch=12)
        model.fit("pictures", epochs=2)
        for _ in range(2):
            self.pytorch_step(contrast, images, labels, 0.1)
        self.assert_trained_alike(model)
        with torch.no_grad():
            np.testing.assert_allclose(model.predict("pictures"), self.module(images), atol=1e-5)

    def test_a_loss_function_is_told_of_ignored_cells_and_padding(self):
        def counted(scores, labels):
            known = ~labels.isnan()
            return F.binary_cross_entropy_with_logits(scores[known], labels[known])

        self.write_pictures()
        Path("t.csv").write_text("file,a,b\npictures/0/00.png,1,-1\npictures/0/01.png,0,1\n")
        options = {"label_values": "-1=ignore"}
        ours, theirs = self.model(loss="bce"), self.model(loss=counted, labels="bce")
        for model in (ours, theirs):
            model.fit("t.csv", **options)
        ours.copy_to(self.module)
        self.assert_trained_alike(theirs)
        for folder, channels in (("images", 3), ("masks", 1)):
            Path("pairs", folder).mkdir(parents=True)
            pixels = np.tile(np.uint8([0, 255]).repeat(5)[:, None], (10, 1, channels))
            Image.fromarray(pixels.squeeze()).save(f"pairs/{folder}/a.png")
        self.module = nn.Conv2d(3, 2, 1)
        losses = [
            self.model(loss=loss, resize="window").evaluate("pairs")["loss"]
            for loss in ("pixel_softmax", F.cross_entropy)
        ]
        self.assertAlmostEqual(*losses, 5)

    def test_a_loss_functions_exception_comes_back_and_changes_nothing(self):
        model = self.model(loss=lambda scores, labels: 1 / 0)
        self.assertRaises(ZeroDivisionError, model.step, self.images, self.labels)
        self.assert_trained_alike(model)

    def test_a_loader_is_fitted_on_a_schedule_and_scored(self):
        model = self.model(schedule="cosine")
        result = model.fit(self.loader, epochs=2, eval=self.loader)
        for step, (images, labels) in enumerate([*self.loader] * 2):
            rate = 0.05 * (1 + np.cos(np.pi * step / 6))
            self.pytorch_step(F.cross_entropy, images, labels, rate)
        self.assert_trained_alike(model)
        scores, found = self.module(self.images).detach(), model.evaluate(iter(self.loader))
        self.assertEqual((result["steps"], result["eval_loss"]), (6, found["loss"]))
        self.assertAlmostEqual(found["loss"], F.cross_entropy(scores, self.labels).item(), 5)
        self.assertAlmostEqual(found["auc"], roc_auc_score(self.labels, scores.softmax(1)[:, 1]))

    def test_batches_of_numbers_are_scored(self):
        targets = torch.rand(48, 2)
        batches, scores = [(self.images, targets)], self.module(self.images).detach()
        found = self.model(loss="mse").evaluate(batches)
        self.assertAlmostEqual(found["mae"], F.l1_loss(scores, targets).item(), 5)
        self.assertEqual(found["worst"][0]["input"], (scores - targets).square().sum(1).argmax())
        self.assertIsNone(found["trained_on"])
        found = self.model(loss=F.l1_loss).evaluate(batches)
        self.assertAlmostEqual(found["loss"], F.l1_loss(scores, targets).item(), 5)

    def test_a_loaders_best_epoch_is_kept(self):
        model, contrary = self.model(), [(self.images, 1 - self.labels)]
        self.images[self.labels == 1] += 1
        options = {"keep_best": "loss", "patience": 2, "save": "a.safetensors"}
        result = model.fit(self.loader, epochs=9, eval=contrary, **options)
        self.assertEqual((result["best"]["epoch"], result["steps"]), (1, 9))
        for images, labels in self.loader:
            self.pytorch_step(F.cross_entropy, images, labels, 0.1)
        self.assert_trained_alike(model)
        self.assertEqual(sorted(os.listdir()), ["a.best.safetensors", "a.safetensors"])
        self.assert_trained_alike(self.model(init="a.best.safetensors"))

    def test_a_loaders_checkpoint_is_tried_early_and_not_written_by_a_refused_run(self):
        model, steps = self.model(), []
        Path("notes.txt").write_text("mine")
        with self.assertRaisesRegex(tly.Error, "written over"):
            model.fit(self.loader, epochs=9, save="notes.txt", progress=steps.append)
        with self.assertRaisesRegex(tly.Error, "not a class"):
            model.fit([(self.images, self.labels + 5)], save="a.safetensors")
        self.assertEqual((steps, os.listdir()), ([], ["notes.txt"]))

    def test_objects_of_the_wrong_type_are_named(self):
        model = self.model()
        for call in (
            lambda: model.fit(42),
            lambda: model.fit(self.images),
            lambda: model.evaluate(self.module),
            lambda: model.predict({"a": 1}),
            lambda: model.fit("pictures", optimizer=torch.optim.SGD),
            lambda: tly.Model(self.module),
        ):
            self.assertRaises(TypeError, call)

    def test_the_evidence_for_a_class_is_grad_cams(self):
        self.model().save("weights.safetensors")
        Path("model.net").write_text(
            "input 16x16x3\nconv 8 pad=1 name=0\ntanh\nconv 8 stride=2 pad=0 name=2\ntanh\n"
            "dense 2 name=6\n"
        )
        options = {"model": "model.net", "weights": "weights.safetensors", "draw": "drawn"}
        Image.new("RGB", (16, 16), "white").save("white.png")
        tly.Answer("predict", options, "white.png")
        features = self.module[:4](torch.ones(1, 3, 16, 16))
        (gradient,) = torch.autograd.grad(self.module[4:](features).max(), features)
        evidence = (gradient.mean((2, 3), keepdim=True) * features).sum(1)[0].relu().detach()
        share = (evidence / evidence.max()).numpy()
        corners = np.arange(7) * 16 // 7
        red = np.asarray(Image.open("drawn/white.png"))[np.ix_(corners, corners)][..., 0]
        np.testing.assert_allclose(red, 255 + (0.3 + 0.4 * share) * (255 * share - 255), atol=1.5)

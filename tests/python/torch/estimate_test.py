"""An estimate, which runs nothing, agrees with the loop that then runs."""

import math
import tempfile
import unittest
import warnings
from pathlib import Path

import networks
import tensortally as tly
import timm
import torch
from tensortally.budgeting.estimate import Loop
from torch import nn
from torch.nn import functional as F


def vit():
    sizes = {"img_size": 32, "patch_size": 4, "embed_dim": 24, "depth": 2, "drop_path_rate": 0.1}
    return timm.create_model("vit_tiny_patch16_224", num_classes=10, **sizes)


def train(module, images, labels, within, keeps_scores=False):
    optimizer = torch.optim.AdamW(module.parameters())
    with within(optimizer) as result:
        for _ in range(2):
            optimizer.zero_grad()
            scores = module(images)
            loss = F.cross_entropy(scores, labels)
            if not keeps_scores:
                del scores
            loss.backward()
            optimizer.step()
    return result


class Estimate(unittest.TestCase):
    def test_the_peak_is_the_recorded_one_for_ordinary_and_meta_modules(self):
        module, images, labels = vit(), torch.randn(8, 3, 32, 32), torch.arange(8)
        with torch.device("meta"):
            empty = vit()
        before = {name: each.clone() for name, each in module.state_dict().items()}
        random_state = torch.get_rng_state()
        answers = [
            tly.estimate(each, batch, loss=lambda scores: F.cross_entropy(scores, labels))
            for each, batch in ((module, images), (empty, images.to("meta")))
        ]
        torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
        self.assertTrue(torch.equal(torch.get_rng_state(), random_state))
        self.assertTrue(all(each.grad is None for each in module.parameters()))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "run.jsonl")
            summary = train(module, images, labels, lambda o: tly.record(path, module, o)).summary()
        for answer in answers:
            ratio = answer["tensor_peak_bytes"] / summary["tensor_peak_bytes"]
            self.assertAlmostEqual(ratio, 1, delta=0.01)
            self.assertEqual(answer["peak_by_category"].keys(), summary["peak_by_category"].keys())
            self.assertEqual(answer["kernels"], "cpu")
            self.assertIn("CPU kernels", answer.text())

    def test_a_module_far_larger_than_memory(self):
        module, batch = nn.Linear(1 << 20, 1 << 20, device="meta"), torch.empty(1, 1 << 20)
        for optimizer, copies in ((None, 2), (lambda p: torch.optim.SGD(p, momentum=0.9), 3)):
            peak = tly.estimate(module, batch, optimizer=optimizer)["tensor_peak_bytes"]
            self.assertAlmostEqual(peak / (4 << 40), copies, delta=0.01)

    def test_the_smallest_budget_and_the_largest_batch_come_true(self):
        def run(batch, limit, keeps_scores=True):
            module = networks.UNet3d((4, 8))
            volumes, labels = torch.randn(batch, 1, 8, 8, 8), torch.randint(2, (batch, 8, 8, 8))
            return train(
                module, volumes, labels, lambda o: tly.budget(limit, module, o), keeps_scores
            )

        labels, limit = torch.zeros(6, 8, 8, 8, dtype=torch.long), 500_000
        answer = tly.estimate(
            networks.UNet3d((4, 8)),
            torch.empty(6, 1, 8, 8, 8),
            loss=lambda scores: F.cross_entropy(scores, labels),
            budget=limit,
        )
        self.assertTrue(answer["fits"])
        self.assertGreater(answer["recomputed_flops"], 0)
        usage = run(6, limit, keeps_scores=False)
        self.assertAlmostEqual(usage.recomputed_flops / answer["recomputed_flops"], 2, 0)
        run(6, answer["smallest_budget_bytes"])
        run(6, answer["smallest_budget_bytes"], keeps_scores=False)
        run(answer["max_batch"], limit)
        for batch, size in (
            (6, answer["smallest_budget_bytes"] * 0.95),
            (answer["max_batch"] + 1, limit * 0.98),
        ):
            with self.assertRaisesRegex(tly.Error, "cannot be met"):
                run(batch, size)

    def test_the_smallest_budget_has_room_for_scores_that_a_variable_keeps(self):
        module, batch, labels = nn.Linear(8, 512), torch.randn(256, 8), torch.arange(256)
        answer = tly.estimate(module, batch, loss=lambda y: F.cross_entropy(y, labels), budget=1)
        limit = answer["smallest_budget_bytes"]
        train(module, batch, labels, lambda _: tly.budget(limit), keeps_scores=True)

    def test_a_mask_given_by_keyword_keeps_its_size_in_another_batch(self):
        module = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
        first, second = (
            tly.estimate(module, torch.empty(n, 16, 8), src_mask=torch.zeros(16, 16), budget=10**5)
            for n in (4, 5)
        )
        self.assertGreater(first["max_batch"], 5)
        self.assertEqual(first["max_batch"], second["max_batch"])

    def test_a_step_that_runs_with_one_batch_size_has_no_largest(self):
        answer = tly.estimate(
            nn.Linear(2, 3), torch.empty(4, 2), loss=lambda y: y.view(12).sum(), budget="1MB"
        )
        self.assertEqual((answer["fits"], answer["max_batch"]), (True, None))

    def test_a_loss_whose_scalar_keeps_a_large_storage(self):
        module, batch, target = nn.Linear(8, 64), torch.randn(256, 8), torch.randn(256, 64)
        answer = tly.estimate(module, batch, loss=lambda y: F.mse_loss(y, target), optimizer=None)
        with tly.budget("1MB") as usage:
            F.mse_loss(module(batch), target).backward()
        self.assertAlmostEqual(answer["tensor_peak_bytes"] / usage.peak_bytes, 1, delta=0.02)

    def test_an_lstm_whose_workspace_the_meta_device_leaves_out(self):
        for inputs, width in ((200, 100), (32, 256)):
            module, batch = nn.LSTM(inputs, width, 2), torch.randn(30, 16, inputs)
            answer = tly.estimate(module, batch, loss=lambda y: y[0].sum(), optimizer=None)
            with tly.budget("1GB") as usage:
                module(batch)[0].sum().backward()
            self.assertAlmostEqual(answer["tensor_peak_bytes"] / usage.peak_bytes, 1, delta=0.02)

    def test_a_compiled_module_is_estimated_uncompiled(self):
        module, batch = nn.Linear(8, 64), torch.randn(256, 8)
        with warnings.catch_warnings(action="ignore"):
            plain, compiled = (
                tly.estimate(each, batch) for each in (module, torch.compile(module))
            )
        self.assertEqual(compiled["tensor_peak_bytes"], plain["tensor_peak_bytes"])
        self.assertIn("compile", compiled.text().splitlines()[0])

    def test_a_budget_below_the_weights_fits_no_batch(self):
        module = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64))
        answer = tly.estimate(module, torch.empty(4, 64), budget="16KiB")
        self.assertEqual((answer["fits"], answer["max_batch"]), (False, 0))

    def test_what_depends_on_the_data_is_refused_by_name(self):
        with self.assertRaisesRegex(tly.Error, "aten.* depends on the data"):
            tly.estimate(nn.Linear(2, 2), torch.empty(1, 2), loss=lambda y: y[y > 0].sum())

    def test_extra_work_of_a_gpt(self):
        with torch.device("meta"):
            module, _, text, _ = networks.build("gpt")
        loop = Loop(module, ([text], {}), torch.mean, None)  # with no search for the largest batch
        usage = loop.run(16, loop.run(16, math.inf).usage.peak_bytes // 2).usage
        self.assertLess(usage.recomputed_flops, 0.1 * usage.flops)

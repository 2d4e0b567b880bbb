"""Masks against PyTorch, and scores against scikit-learn."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from sklearn import metrics
from unet import UNet, mask_loss


class Tasks(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        torch.manual_seed(1)

    def run_command(self, command, model, data, *options):
        (self.folder / "m.net").write_text(model)
        save_file(data, self.folder / "data.safetensors")
        run = [os.environ["TENSORTALLY"], command, "m.net", "--data", "data.safetensors", "--json"]
        output = subprocess.check_output([*run, *options], cwd=self.folder, stderr=subprocess.PIPE)
        return json.loads(output.splitlines()[-1])

    def test_a_unet_takes_the_same_step_at_any_budget(self):
        network = UNet([8, 16, 32], 3, smooth=True)
        data = {"images": torch.randn(3, 1, 96, 40), "labels": torch.randint(3, (3, 96, 40))}
        start = {name: value.clone() for name, value in network.state_dict().items()}
        save_file(start, self.folder / "start.safetensors")
        network.double()
        mask_loss(network(data["images"].double()), data["labels"], 1).backward()
        torch.optim.SGD(network.parameters(), lr=1).step()
        lines = ["optimizer sgd lr=1", "input 96x40x1", *network.lines, "loss pixel_softmax dice=1"]
        for pool in ("1GiB", "2MiB", "1200KiB"):
            options = "--init", "start.safetensors", "--save", "end.safetensors", "--threads", "1"
            self.run_command("train", "\n".join(lines), data, *options, "--pool-size", pool)
            saved = load_file(self.folder / "end.safetensors")
            del saved["tensortally.trained_on"]
            for name, ours in saved.items():
                theirs = network.state_dict()[name]
                change = (theirs - start[name]).norm()
                self.assertLess((ours - theirs).norm(), 1e-4 * change + 1e-6, (pool, name))

    def assert_scores(self, loss, data, expected):
        _, channels, height, width = data["images"].shape
        model = f"input {height}x{width}x{channels}\nloss {loss}"
        scores = self.run_command("eval", model, data)
        for key, value in expected.items():
            self.assertAlmostEqual(scores[key], value, 6, key)

    def test_scores_are_those_of_scikit_learn(self):
        scores = torch.randn(500, 4)
        images, labels = scores.view(500, 4, 1, 1), (scores + torch.randn(500, 4)).argmax(1)
        said, chances = scores.argmax(1), scores.double().softmax(1)
        expected = {
            "auc": metrics.roc_auc_score(labels, chances, multi_class="ovr"),
            "balanced_accuracy": metrics.balanced_accuracy_score(labels, said),
            "f1": metrics.f1_score(labels, said, average="macro"),
        }
        self.assert_scores("softmax", {"images": images, "labels": labels}, expected)

        numbers = scores * torch.arange(1, 5) + torch.randn(500, 4)
        yes = (numbers > 1).float()
        expected = {
            "auc": metrics.roc_auc_score(yes, scores),
            "f1": metrics.f1_score(yes, scores > 0, average="macro"),
        }
        self.assert_scores("bce", {"images": images, "targets": yes}, expected)
        pair = np.float64(numbers.tolist()), np.float64(scores.tolist())
        expected = {
            "mae": metrics.mean_absolute_error(*pair),
            "rmse": metrics.root_mean_squared_error(*pair),
            "r2": metrics.r2_score(*pair),
        }
        self.assert_scores("mse", {"images": images, "targets": numbers}, expected)

        images, masks = torch.randn(5, 3, 9, 7), torch.randint(3, (5, 9, 7))
        pair = masks.flatten(), images.argmax(1).flatten()
        expected = {
            "loss": mask_loss(images, masks, 0.5).item(),
            "dice": metrics.f1_score(*pair, average="macro"),
            "iou": metrics.jaccard_score(*pair, average="macro"),
        }
        self.assert_scores("pixel_softmax dice=0.5", {"images": images, "labels": masks}, expected)

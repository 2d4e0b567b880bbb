"""Runs the parts of the README and the recipes that need PyTorch."""

import contextlib
import re
import sys
import tempfile
import unittest
import warnings
from pathlib import Path
from unittest import mock

import torchvision

sys.path.append(str(Path(__file__).resolve().parents[1]))
from manual import ROOT, blocks, run, run_section, section

RECIPES = "docs/recipes.md"


class Commands(unittest.TestCase):
    def setUp(self):
        self.enterContext(contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory())))
        Path("demos").symlink_to(ROOT / "demos")

    def test_the_export_keeps_batch_norm(self):
        [code] = blocks(section(RECIPES, "Fine-tuning on a folder of pictures"), "python")
        self.enterContext(warnings.catch_warnings(action="ignore"))
        with mock.patch("torchvision.models.resnet18", return_value=torchvision.models.resnet18()):
            exec(code, {})  # noqa: S102
        self.assertIn("layer1.0.bn1", run("tensortally plan resnet18.onnx --head new --classes 5"))

    def test_a_script_is_explained_and_fits_with_the_same_losses(self):
        output = run_section("README.md", "Explain and fit my PyTorch script")
        self.assertIn("encoder.layers", output)
        losses = re.findall(r"step 2: loss (\S+)", output)
        self.assertEqual(losses, [losses[0]] * 2)

    def test_the_recipes_script_does_not_fit_without_its_budget(self):
        # Its last command is the README's.
        commands = blocks(section(RECIPES, "A PyTorch script that does not fit"), "sh")
        self.assertIn(commands[1].strip(), (ROOT / "README.md").read_text())
        self.assertIn("checkpoint", run(commands[0]))
        self.assertIn("encoder.layers", Path("memory.html").read_text())
        summary = run("tensortally trace summary run.jsonl --json")
        self.assertGreater(int(re.search(r'"tensor_peak_bytes": ?(\d+)', summary)[1]), 200 << 20)

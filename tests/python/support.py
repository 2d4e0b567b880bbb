"""A scratch folder with a small model and data, and the command to compare with."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
CLASSIFIER = """batch 8
optimizer adam lr=0.02
input 6x5x3
conv 4 size=3 pad=1
batchnorm
relu
dense classes
loss softmax
"""


def command(*arguments):
    run = [os.environ["TENSORTALLY"], *map(str, arguments), "--json"]
    output = subprocess.run(run, capture_output=True, check=True, text=True).stdout
    return [json.loads(line) for line in output.splitlines()]


class InScratch(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(folder.name)
        self.random = np.random.default_rng(1)
        Path("model.net").write_text(CLASSIFIER)
        self.labels = np.repeat(np.arange(3), 8)
        self.images = self.random.integers(0, 90, (24, 3, 6, 5), dtype=np.uint8)
        for index, label in enumerate(self.labels):
            self.images[index, label] += 150
            path = Path("pictures", str(label), f"{index:02}.ppm")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"P6 5 6 255\n" + self.images[index].transpose(1, 2, 0).tobytes())

    def assert_same_state(self, left, right):
        self.assertEqual(list(left), list(right))
        for name in left:
            np.testing.assert_array_equal(left[name], right[name], name)

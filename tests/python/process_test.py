"""What the package does to the process that imports it."""

import subprocess
import sys

import tensortally as tly
from support import InScratch

SCRIPT = """
import ctypes, os, sys, numpy
blas = ctypes.CDLL("libopenblas.so.0", ctypes.RTLD_GLOBAL)
blas.openblas_set_num_threads(3)
before = dict(os.environ), len(os.listdir("/proc/self/task"))
import tensortally as tly
assert before == (dict(os.environ), len(os.listdir("/proc/self/task")))
model = tly.Model("model.net", convolution="im2col")
model.fit("pictures")
model.step(numpy.ones((2, 3, 6, 5)), [0, 1])
assert "torch" not in sys.modules
print(blas.openblas_get_num_threads())
"""


class Process(InScratch):
    def test_the_hosts_blas_keeps_its_threads(self):
        run = subprocess.run(
            [sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=False
        )
        self.assertEqual(run.stdout, "3\n", run.stderr)

    def test_pip_brings_the_command_of_the_same_version(self):
        version = subprocess.check_output([f"{sys.prefix}/bin/tensortally", "--version"], text=True)
        self.assertIn(tly.__version__, version)
        self.assertTrue(tly.__file__.startswith(sys.prefix))

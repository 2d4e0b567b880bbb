"""What the package does to the process that imports it."""

import os
import re
import subprocess
import sys
from pathlib import Path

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

    def test_the_wheels_binaries_are_stripped_and_their_libraries_listed(self):
        package = Path(tly.__file__).parent
        listed = (package / "libraries.txt").read_text().split()
        for binary in (package / "libtensortally.so", Path(sys.prefix, "libexec/tensortally")):
            headers = subprocess.check_output(["readelf", "-dS", binary], text=True)
            self.assertNotIn(".symtab", headers)
            needed = set(re.findall(r"Shared library: \[(lib.*)\]", headers))
            self.assertEqual(needed - set(listed), {"libc.so.6", "libm.so.6"})

    def test_a_library_that_does_not_load_is_named_by_its_package(self):
        Path("libyajl.so.2").write_text("damaged")
        environment = os.environ | {"LD_LIBRARY_PATH": os.getcwd()}
        importing = [sys.executable, "-c", "import tensortally"]
        for command in (importing, [f"{sys.prefix}/bin/tensortally", "--version"]):
            run = subprocess.run(
                command, env=environment, capture_output=True, text=True, check=False
            )
            self.assertEqual(run.returncode, 1)
            self.assertIn("apt-get install libyajl2", run.stderr)

"""Has `make` build the package with its library, and ships the command beside it."""

import os
import re
import sysconfig
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

BUILD = os.environ.get("TENSORTALLY_BUILD", "build")
STRIPPED_COMMAND = f"{BUILD}/setuptools/tensortally"
HEADER = Path("runtime/tensortally.h").read_text()


class BuildWithMake(build_py):
    def run(self) -> None:
        self.spawn(["make", "--silent", f"-j{os.cpu_count()}", f"BUILD={BUILD}", "python"])
        self.spawn(["install", "-D", "--strip", f"{BUILD}/tensortally", STRIPPED_COMMAND])
        self.copy_tree(f"{BUILD}/python/tensortally", f"{self.build_lib}/tensortally")


Path(BUILD).mkdir(parents=True, exist_ok=True)
setup(
    version=re.findall(r'#define TLY_VERSION "(.*)"', HEADER)[0],
    packages=["tensortally"],
    package_dir={"": "runtime/python"},
    data_files=[
        ("bin", ["runtime/packaging/tensortally"]),
        ("libexec", [STRIPPED_COMMAND]),
        ("share/tensortally", ["runtime/python/tensortally/libraries.txt"]),
        ("share/tensortally/models", sorted(map(str, Path("demos/models").iterdir()))),
    ],
    cmdclass={"build_py": BuildWithMake},
    options={
        "build": {"build_base": f"{BUILD}/setuptools"},
        "egg_info": {"egg_base": BUILD},
        "bdist_wheel": {"plat_name": sysconfig.get_platform()},  # but for any version of Python
    },
)

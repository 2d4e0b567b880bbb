"""One picture that is larger than memory, read from a tiled TIFF."""

import json
import random
import struct
import subprocess
import time
import zlib
from functools import partial
from pathlib import Path

from measure import DEMOS, HERE, Bench, Suite, duration, run_steps, size

TILE = 256
SHORT, LONG8 = 3, 16


def write_tiff(path: Path, side: int) -> None:
    """A BigTIFF of deflated RGB tiles, each one of seven."""
    chance = random.Random(0)
    kinds = [zlib.compress(chance.randbytes(TILE * 3 * 16) * (TILE // 16), 1) for _ in range(7)]
    tiles = [chance.choice(kinds) for _ in range((side // TILE) ** 2)]
    with path.open("wb") as file:
        file.seek(16)
        offsets = [file.tell() + file.write(tile) - len(tile) for tile in tiles]
        lists = file.seek(file.tell() + file.tell() % 2)
        file.write(struct.pack(f"<{2 * len(tiles)}Q", *offsets, *map(len, tiles)))
        numbers = {256: side, 257: side, 258: 8, 259: 8, 262: 2, 277: 3, 322: TILE, 323: TILE}
        tags = [(tag, SHORT, 1, value) for tag, value in numbers.items()]
        tags += [
            (324 + which, LONG8, len(tiles), lists + which * 8 * len(tiles)) for which in (0, 1)
        ]
        directory = file.tell()
        file.write(struct.pack("<Q", len(tags)))
        file.write(b"".join(struct.pack("<HHQQ", *tag) for tag in tags) + bytes(8))
        file.seek(0)
        file.write(struct.pack("<2s3HQ", b"II", 43, 8, 0, directory))


def measure(verb: str, model: Path, side: int, options: str, bench: Bench) -> list[str]:
    picture, table = bench.folder / f"{side}.tif", bench.folder / f"{side}.csv"
    if not picture.exists():
        write_tiff(picture, side)
    table.write_text(f"file,label\n{picture.name},0\n")
    program = str(bench.tensortally)
    common = [str(model), "--input", f"{side}x{side}", "--batch", "1", "--json", *options.split()]
    planned = ["--data", str(table)] if verb == "train" else ["--mode", "infer"]
    began = time.monotonic()
    plan = json.loads(subprocess.check_output([program, "plan", *common, *planned]))
    planning = time.monotonic() - began
    if verb == "train":
        run = run_steps([program, verb, *common, *planned, "--no-save"])
        seconds = run.seconds
    else:
        weights = str(bench.folder / "untrained.safetensors")
        start = ["--data", "synthetic", "--steps", "0", "--json", "--save", weights]
        run_steps([program, "train", str(model), *start])
        masks = ["--weights", weights, "--masks", str(bench.folder / "masks")]
        began = time.monotonic()
        run = run_steps([program, verb, *common, str(picture), *masks])
        seconds = time.monotonic() - began
    extra, rate = plan["recomputed_flops"], (plan["flops"] + plan["recomputed_flops"]) / seconds
    figures = [f"{extra / plan['flops']:.0%}", duration(seconds), f"{rate / 1e9:.0f}"]
    return [size(run.peak_bytes), *figures, duration(planning)]


slide = partial(measure, "train", DEMOS / "slide.net")
FROZEN = "--budget 2GiB --freeze batchnorm"
SUITE = Suite(
    "One picture",
    ["peak RSS", "extra FLOPs", "time", "GFLOP/s", "planning"],
    {
        "slide-8192-uncut": partial(slide, 8192, ""),
        "slide-8192-512MiB": partial(slide, 8192, "--budget 512MiB"),
        "slide-16384-1GiB": partial(slide, 16384, "--budget 1GiB"),
        "slide-32768-2GiB": partial(slide, 32768, "--budget 2GiB"),
        "frozen-resnet18-8192-2GiB": partial(
            measure, "train", DEMOS / "resnet18.net", 8192, FROZEN
        ),
        "unet-mask-8192-512MiB": partial(
            measure, "predict", HERE / "unet.net", 8192, "--budget 512MiB"
        ),
    },
)

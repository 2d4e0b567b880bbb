"""Runs the commands of the README and the recipes on small stand-in data, and follows the links."""

import csv
import re
import struct
import zlib
from pathlib import Path

import numpy as np
from manual import ROOT, blocks, run, run_section
from support import InScratch, command

RECIPES = "docs/recipes.md"
ENCODER = "input 16x16x3\nconv 4\nbatchnorm\nrelu\navgpool global\ndense 10\n"


def write_png(name, pixels):
    height, width, channels = pixels.shape
    chunks = {
        b"IHDR": struct.pack(">2I5B", width, height, 8, 2 if channels == 3 else 0, 0, 0, 0),
        b"IDAT": zlib.compress(b"".join(b"\0" + line.tobytes() for line in pixels)),
        b"IEND": b"",
    }
    content = b"\x89PNG\r\n\x1a\n"
    for kind, data in chunks.items():
        content += struct.pack(">I", len(data)) + kind + data
        content += struct.pack(">I", zlib.crc32(kind + data))
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)


def write_pyramid(name, pixels):
    """A TIFF of three levels, each in one tile."""
    content = b"II*\0"
    for level in range(3):
        tile = pixels[:: 2**level, :: 2**level]
        side, start = len(tile), len(content) + 4
        tags = {254: int(level > 0), 256: side, 257: side, 258: 8, 262: 2, 277: 3}
        tags |= {322: side, 323: side, 324: start, 325: tile.size}
        content += struct.pack("<I", start + tile.size) + tile.tobytes()
        content += struct.pack("<H", len(tags))
        content += b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    Path(name).write_bytes(content + bytes(4))


class Commands(InScratch):
    def noise(self, *shape, below=256):
        return self.random.integers(0, below, shape, dtype=np.uint8)

    def make_fashion(self):
        Path("fashion-mnist").mkdir()
        for part in "train", "t10k":
            Path(f"fashion-mnist/{part}-images-idx3-ubyte").write_bytes(
                struct.pack(">4I", 0x803, 130, 28, 28) + self.noise(130, 28, 28).tobytes()
            )
            Path(f"fashion-mnist/{part}-labels-idx1-ubyte").write_bytes(
                struct.pack(">2I", 0x801, 130) + bytes(range(10)) * 13
            )

    def make_encoder(self):
        Path("encoder.net").write_text(ENCODER)
        command("train", "encoder.net", "--data=synthetic", "--steps=1", "--save=e.safetensors")
        command("convert", "encoder.net", "--weights=e.safetensors", "-o", "resnet18.onnx")

    def assert_pictures(self, folder, count):
        self.assertEqual(len(list(Path(folder).glob("*.png"))), count)

    def test_readme_on_memory(self):
        output = run_section("README.md", "Understand backpropagation's memory")
        peak = re.search(r"The tensor peak, ([\d,]+) bytes", output)[1].replace(",", "")
        self.assertIn(f"Its peak is {int(peak) / 1e9:.1f} GB", (ROOT / "README.md").read_text())
        self.assertIn("conv1: maxpool1's backward step needs", output)
        self.assertIn("conv4", Path("patches.html").read_text())

    def test_readme_on_training(self):
        self.make_fashion()
        self.assertIn("accuracy", run_section("README.md", "Train a CNN within a budget"))
        self.assertIn("conv2", Path("run.html").read_text())

    def test_data_page(self):
        for index in range(10):
            write_png(f"photos/{('daisy', 'rose')[index % 2]}/{index}.png", self.noise(9, 9, 3))
        write_png("new.jpg", self.noise(9, 9, 3))
        output = run(blocks((ROOT / "docs/data.md").read_text(), "(?:sh)?")[0])
        self.assertRegex(output, r"new.jpg.*(daisy|rose)")

    def test_toy(self):
        self.make_fashion()
        self.assertIn("accuracy", run_section(RECIPES, "A toy CNN on Fashion-MNIST"))
        self.assertIn("dense1", Path("toy.html").read_text())

    def test_fine_tuning(self):
        self.make_encoder()
        for index in range(10):
            name = f"flower_photos/{('daisy', 'roses')[index % 2]}/{index}.png"
            write_png(name, self.noise(20, 24, 3))
        run_section(RECIPES, "Fine-tuning on a folder of pictures")
        self.assert_pictures("evidence", 5)
        [prediction] = command("predict", "flowers.onnx", name)
        self.assertIn(prediction["class_name"], ["daisy", "roses"])

    def test_spreadsheet(self):
        self.make_encoder()
        table = "lesion_id,image_id,dx,dx_type,age,sex,localization\n"
        for index in range(40):
            lesion = index // 2
            write_png(f"lesions/ISIC_{index}.png", self.noise(20, 24, 3))
            table += f"HAM_{lesion},ISIC_{index},{('nv', 'mel')[lesion % 2]},histo,60.0,male,back\n"
        Path("HAM10000_metadata.csv").write_text(table)
        self.assertIn("lesion_id", run_section(RECIPES, "Labels in a spreadsheet"))
        rows = list(csv.DictReader(Path("lesions.csv").read_text().splitlines()))
        self.assertEqual(len(rows), 40)
        self.assertLessEqual({"age", "prediction", "loss"}, rows[0].keys())
        self.assertEqual(len({(row["lesion_id"], row["fold"]) for row in rows}), 20)

    def test_segmentation(self):
        stripes = np.broadcast_to(np.repeat(np.uint8([0, 127, 255]), 48)[:, None], (130, 144, 1))
        for rat in range(1, 6):
            name = f"sub-rat{rat}/micr/sub-rat{rat}_sample-data{rat}_SEM"
            write_png(f"sem/{name}.png", stripes // 2 + self.noise(130, 144, 1, below=99))
            write_png(f"sem/derivatives/labels/{name}_seg-axonmyelin-manual.png", stripes)
        run_section(RECIPES, "A U-Net for segmentation")
        self.assert_pictures("predicted", 1)
        self.assert_pictures("overlaid", 1)

    def test_slides(self):
        self.make_encoder()
        for number in range(1, 11):
            for label in "normal", "tumor":
                write_pyramid(f"{label}_{number:03}.tif", self.noise(128, 128, 3))
        run_section(RECIPES, "Slides with one label each")
        self.assert_pictures("attention", 1)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


class Links(InScratch):
    def test_each_leads_to_a_file_and_a_heading(self):
        pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
        self.assertGreater(len(pages), 20)
        broken = []
        for page in pages:
            for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
                name, _, anchor = link.partition("#")
                target = page.parent / name if name else page
                if not target.exists() or (anchor and anchor not in anchors(target)):
                    broken.append(f"{page.name}: {link}")
        self.assertEqual(broken, [])

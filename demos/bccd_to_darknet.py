#!/usr/bin/env python3
"""Turns the BCCD blood-cell pictures into a training folder and a held-out one, with Darknet labels.

SOURCE holds images/ and boxes.csv (filename,cell_type,xmin,xmax,ymin,ymax), which is test.csv in
github.com/Shenggan/BCCD_Dataset (MIT; boxes by cosmicad and akshaylamba).
"""

import argparse
import csv
import random
import shutil
from pathlib import Path

CLASSES = ["RBC", "WBC", "Platelets"]
WIDTH, HEIGHT = 640, 480
HELD_OUT_SHARE = 0.2


def label_line(box: dict[str, str]) -> str:
    left, right = int(box["xmin"]) / WIDTH, int(box["xmax"]) / WIDTH
    top, bottom = int(box["ymin"]) / HEIGHT, int(box["ymax"]) / HEIGHT
    values = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
    return f"{CLASSES.index(box['cell_type'])} " + " ".join(f"{v:.6f}" for v in values) + "\n"


def read_labels(path: Path) -> dict[str, str]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        boxes = list(csv.DictReader(file))
    # A grid cell learns only the first box centred in it, so the rare classes go first.
    boxes.sort(key=lambda box: ["WBC", "Platelets", "RBC"].index(box["cell_type"]))
    labels: dict[str, str] = {}
    for box in boxes:
        labels[box["filename"]] = labels.get(box["filename"], "") + label_line(box)
    return labels


def write_folder(folder: Path, pictures: list[Path], labels: dict[str, str]) -> None:
    (folder / "images").mkdir(parents=True)
    (folder / "labels").mkdir()
    (folder / "classes.txt").write_text("".join(f"{name}\n" for name in CLASSES))
    for picture in pictures:
        shutil.copyfile(picture, folder / "images" / picture.name)
        (folder / "labels" / f"{picture.stem}.txt").write_text(labels[picture.name])
    print(f"{folder}: {len(pictures)} pictures")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path, help="a new folder, to hold train/ and test/")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    try:
        labels = read_labels(options.source / "boxes.csv")
        pictures = [options.source / "images" / name for name in sorted(labels)]
        random.Random(options.seed).shuffle(pictures)
        held_out = round(len(pictures) * HELD_OUT_SHARE)
        write_folder(options.target / "train", pictures[held_out:], labels)
        write_folder(options.target / "test", pictures[:held_out], labels)
    except OSError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()

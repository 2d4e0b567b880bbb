"""Trains cells.net, and the same recipe in PyTorch, and prints the Dice of each on the same two
held-out pictures: micrographs.py FOLDER SEED, for a folder whose masks hold 0, 127 and 255."""

import csv
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.metrics import f1_score
from unet import UNet, mask_loss

STEPS, WINDOW, GRAIN = 400, 128, 4


def ours(folder, seed):
    with tempfile.NamedTemporaryFile("r") as listed:
        options = f"--mask-values 0,127,255 --validation 0.2 --steps {STEPS} --seed {seed} --json"
        run = [os.environ["TENSORTALLY"], "train", "cells.net", "--data", folder, *options.split()]
        output = subprocess.check_output([*run, "--held-out", listed.name])
        held = {Path(row["file"]).name for row in csv.DictReader(Path(listed.name).read_text().splitlines())}
    return json.loads(output.splitlines()[-1])["dice"], held


def read_pair(path):
    grey = [
        np.array(Image.open(each).convert("L"))
        for each in (path, path.parents[1] / "masks" / path.name)
    ]
    return torch.tensor(np.stack([grey[0] / 255, np.round(grey[1] / 127.5)]), dtype=torch.float32)


def draw_window(pair):
    top, left = (int(torch.randint(side - WINDOW + 1, ())) for side in pair.shape[1:])
    window = pair[:, top : top + WINDOW, left : left + WINDOW]
    window = window.flip(2) if torch.rand(()) < 0.5 else window
    return window.rot90(int(torch.randint(4, ())), (1, 2))


def theirs(folder, seed, held):
    torch.manual_seed(seed)
    pairs = {path.name: read_pair(path) for path in sorted(Path(folder, "images").iterdir())}
    network = UNet([16, 32, 64], 3).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.003)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for _ in range(STEPS):
        batch = torch.stack([draw_window(pairs[name]) for name in pairs if name not in held])
        optimizer.zero_grad()
        mask_loss(network(batch[:, :1]), batch[:, 1].long(), 1).backward()
        optimizer.step()
        schedule.step()
    truth, said = [], []
    with torch.no_grad():
        for name in held:
            height, width = (side // GRAIN * GRAIN for side in pairs[name].shape[1:])
            pair = pairs[name][:, :height, :width]
            truth.append(pair[1].flatten().long())
            said.append(network.eval()(pair[None, :1]).argmax(1).flatten())
    return f1_score(torch.cat(truth), torch.cat(said), average="macro")


if __name__ == "__main__":
    dice, names = ours(sys.argv[1], sys.argv[2])
    print(
        sorted(names), "tensortally", dice, "PyTorch", theirs(sys.argv[1], int(sys.argv[2]), names)
    )

"""Draws pictures whose class no tile can tell: python3 draw.py FOLDER COUNT

Each has a striped mark in each quarter, two with level stripes and two with upright ones. The class
is whether the upper two are alike. Every picture has the same tiles but for where the marks lie in
them, so a bag of tiles, which forgets their places, can only guess.
"""

import random
import struct
import sys
import zlib
from pathlib import Path

SIDE, MARK, STRIPE = 2048, 64, 8
DARK, GREY, LIGHT = 0, 128, 255


def draw_mark(lines: list[bytearray], top: int, left: int, upright: bool) -> None:
    for y in range(MARK):
        lines[top + y][left : left + MARK] = bytes(
            LIGHT if (x if upright else y) // STRIPE % 2 else DARK for x in range(MARK)
        )


def write_png(path: Path, lines: list[bytearray]) -> None:
    chunks = {
        b"IHDR": struct.pack(">2I5B", SIDE, SIDE, 8, 0, 0, 0, 0),
        b"IDAT": zlib.compress(b"".join(b"\0" + line for line in lines), 1),
        b"IEND": b"",
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        for kind, data in chunks.items():
            file.write(struct.pack(">I", len(data)) + kind + data)
            file.write(struct.pack(">I", zlib.crc32(kind + data)))


def main(folder: Path, count: int) -> None:
    chance = random.Random(0)
    for number in range(count):
        alike = number % 2 == 0
        first, third = chance.random() < 0.5, chance.random() < 0.5
        kinds = (
            [first, first, not first, not first] if alike else [first, not first, third, not third]
        )
        lines = [bytearray([GREY]) * SIDE for _ in range(SIDE)]
        for quarter, upright in enumerate(kinds):
            # Within the corner's tile of 512, so the marks are at least 1,024 pixels apart.
            top, left = (
                far * (SIDE - 512) + chance.randrange(512 - MARK) for far in divmod(quarter, 2)
            )
            draw_mark(lines, top, left, upright)
        write_png(folder / ("alike" if alike else "unlike") / f"{number}.png", lines)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))

"""Draws peak memory against step time as an SVG."""

import math
from dataclasses import dataclass
from html import escape

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 720, 380, 64, 690, 48, 324
OURS, PEER, INK, GRID = "#0072b2", "#d55e00", "#333", "#e3e3e3"


@dataclass(frozen=True)
class Point:
    label: str
    mebibytes: float
    seconds: float


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = INK) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(words)}</text>'


def line(corners: list[tuple[float, float]], colour: str, width: int = 1) -> str:
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in corners)
    return f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


class Axes:
    """Memory in powers of two; time from zero, in round steps."""

    def __init__(self, points: list[Point]) -> None:
        powers = [math.log2(point.mebibytes) for point in points]
        self.powers = range(math.floor(min(powers)), math.floor(max(powers)) + 2)
        slowest = 1.1 * max(point.seconds for point in points)
        unit = 10.0 ** math.floor(math.log10(slowest / 6))
        self.tick = next(unit * step for step in (1, 2, 5, 10) if unit * step * 6 >= slowest)
        self.ticks = math.ceil(slowest / self.tick)

    def x(self, mebibytes: float) -> float:
        share = (math.log2(mebibytes) - self.powers[0]) / (len(self.powers) - 1)
        return LEFT + share * (RIGHT - LEFT)

    def y(self, seconds: float) -> float:
        return BOTTOM - seconds / (self.tick * self.ticks) * (BOTTOM - TOP)

    def grid(self) -> list[str]:
        parts = [text((LEFT + RIGHT) / 2, HEIGHT - 12, "peak resident memory")]
        for power in self.powers:
            x = self.x(2**power)
            label = f"{2 ** (power - 10)} GiB" if power >= 10 else f"{2**power} MiB"
            parts += [line([(x, TOP), (x, BOTTOM)], GRID), text(x, BOTTOM + 20, label)]
        for seconds in (tick * self.tick for tick in range(self.ticks + 1)):
            y = self.y(seconds)
            parts.append(line([(LEFT, y), (RIGHT, y)], GRID))
            parts.append(text(LEFT - 8, y + 5, f"{seconds:g} s", "end"))
        return parts


def draw(title: str, ours: list[Point], peers: list[Point]) -> str:
    axes = Axes(ours + peers)
    curve = sorted((axes.x(point.mebibytes), axes.y(point.seconds)) for point in ours)
    parts = [text(LEFT, 28, title, "start"), *axes.grid(), line(curve, OURS, 2)]
    parts.append(text(curve[0][0], curve[0][1] - 14, "tensortally --budget", "start", OURS))
    for point in ours + peers:
        x, y = axes.x(point.mebibytes), axes.y(point.seconds)
        colour = OURS if point in ours else PEER
        parts.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="5" fill="{colour}"/>')
        if point.label:
            anchor, gap = ("start", 10) if point in ours else ("end", -10)
            parts.append(text(x + gap, y + 5, point.label, anchor, colour))
    body = "\n".join(parts)
    return f"""\
<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}"
  font-family="sans-serif" font-size="14">
<title>{escape(title)}</title>
<rect width="{WIDTH}" height="{HEIGHT}" fill="#fff"/>
{body}
</svg>
"""

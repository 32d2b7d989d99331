"""Draws lines against message size, as SVG."""

import html
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import geometric_mean

from runs import Curve, Role

# For a light page and a dark one. The first seven are Okabe and Ito's, for the colour-blind.
COLOURS = [
    ("#0072b2", "#3b97e0"),
    ("#d55e00", "#f0752a"),
    ("#009e73", "#1fbf92"),
    ("#e69f00", "#f0b429"),
    ("#cc79a7", "#e08fbd"),
    ("#56b4e9", "#9bd8fa"),
    ("#1f2328", "#e6edf3"),
    ("#5d3a9b", "#a48af0"),
    ("#8a8a1e", "#c9c94f"),
    ("#882255", "#d1527f"),
    ("#6e7781", "#8b949e"),
]
# Their number shares no factor with that of the colours, so every pairing is used.
MARKERS = [
    "m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0",
    "m-2.6-2.6h5.2v5.2h-5.2z",
    "m0-3.6l3.4 6h-6.8z",
    "m0-3.6l3.6 3.6l-3.6 3.6l-3.6-3.6z",
    "m0 3.6l3.4-6h-6.8z",
]
DASHES = ["none", "1 4", "9 4 1 4", "9 4 1 4 1 4"]
LEFT, RIGHT, TOP, BOTTOM = 64, 26, 10, 28
TIMES = "\N{MULTIPLICATION SIGN}"


def palette(theme: int) -> str:
    return "".join(f".c{index}{{color:{pair[theme]}}}" for index, pair in enumerate(COLOURS))


STYLE = f"""
:root{{--paper:#fff;--ink:#1f2328;--faint:#59636e;--rule:#dfe3e8}}{palette(0)}
@media (prefers-color-scheme:dark){{
:root{{--paper:#0d1117;--ink:#e6edf3;--faint:#9ba4ae;--rule:#2a313a}}{palette(1)}}}
svg{{font:13px system-ui,sans-serif}}
text{{fill:var(--faint)}}
.grid{{stroke:var(--rule)}}
.parity{{stroke:var(--faint);stroke-width:1.5}}
.line{{stroke:currentColor;fill:currentColor;stroke-linejoin:round;stroke-linecap:round}}
polyline{{fill:none;stroke-width:2}}
.peer polyline,.floor polyline{{stroke-width:1.3}}
.peer path{{fill:var(--paper)}}
.column{{fill:var(--ink);opacity:0}}
.column:hover{{opacity:.08}}
"""


def escape(text: object) -> str:
    """XML has no way to hold control characters or lone surrogates."""
    shown = (letter if letter.isprintable() else "\ufffd" for letter in str(text))
    return html.escape("".join(shown))


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def rounded(value: float) -> str:
    """Gives a ratio just under one as many decimals as one just over it."""
    return f"{value:.2f}" if 0.1 <= value < 1 else number(value)


def size_name(size: int) -> str:
    """Exact, so that an odd size differs from its round neighbour."""
    for shift, unit in [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")]:
        if size and size % (1 << shift) == 0:
            return f"{size >> shift:,} {unit}"
    return f"{size:,} B"


@dataclass
class Line:
    label: str
    values: Curve
    look: int
    role: Role = Role.OURS
    repeat: int = 0  # how many earlier lines of the plot have this look
    notes: dict[int, str] = field(default_factory=dict)

    def draw(self, points: list[tuple[float, float]], marked: list[tuple[float, float]]) -> str:
        is_floor = self.role == Role.FLOOR
        dashes = f"{6 + 4 * self.repeat} 5" if is_floor else DASHES[self.repeat % len(DASHES)]
        marker = "m-9 0h18" if is_floor else MARKERS[self.look % len(MARKERS)]
        if is_floor and len(points) > 1:
            marked = []
        return (
            f'<g class="line {self.role.name.lower()} c{self.look % len(COLOURS)}" '
            f'aria-label="{escape(self.label)}"><polyline stroke-dasharray="{dashes}" '
            f'points="{" ".join(f"{x:.1f},{y:.1f}" for x, y in points)}"/>'
            f'<path d="{"".join(f"M{x:.1f} {y:.1f}{marker}" for x, y in marked)}"/></g>'
        )

    def mean(self) -> float:
        return geometric_mean(self.values.values())

    def swatch(self, x: float, y: float) -> str:
        return self.draw([(x, y), (x + 28, y)], [(x + 14, y)])


def sizes_of(lines: Iterable[Line]) -> list[int]:
    return sorted({size for line in lines for size in line.values})


def linear_ticks(low: float, high: float) -> list[float]:
    power = 10.0 ** math.floor(math.log10((high - low) / 7))
    step = next(power * digit for digit in (1, 2, 5, 10, 20) if power * digit * 7 >= high - low)
    return [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def log_ticks(low: float, high: float) -> list[float]:
    if high / low < 3:
        return linear_ticks(low, high)
    digits = (1, 1.5, 2, 3, 5, 7) if high / low < 12 else (1, 2, 5) if high / low < 300 else (1,)
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    ticks = (digit * 10.0**power for power in powers for digit in digits)
    return [tick for tick in ticks if low <= tick <= high]


def size_ticks(sizes: list[int], most: int) -> list[int]:
    powers = [n for n in range(64) if sizes[0] <= 1 << n <= sizes[-1]]
    if len(powers) < 2:
        return sorted({sizes[0], sizes[-1]})
    step = next(step for step in (1, 2, 4, 5, 10, 20) if len(powers) <= step * most)
    # Counting from 1 KiB gives the roundest names.
    return [1 << n for n in powers if (n - 10) % step == 0]


def tick_name(value: float, unit: str) -> str:
    return f"{value:,g}{unit if unit == TIMES else ''}"


@dataclass
class Plot:
    """Bandwidth is drawn from zero. Times and ratios are on a log scale."""

    title: str
    unit: str
    lines: list[Line]

    def draw(self, width: int, height: int) -> str:
        """The inside of an svg element."""
        sizes = sizes_of(self.lines)
        values = [value for line in self.lines for value in line.values.values()]
        values += [1] if self.unit == TIMES else []
        is_linear = self.unit == "GB/s"
        margin = (1.02 if len(sizes) > 1 else 1.3) * (max(values) / min(values)) ** 0.04
        low, high = min(values) / margin, max(values) * (1.04 if is_linear else margin)
        ticks = linear_ticks(0, high) if is_linear else log_ticks(low, high)
        # A log scale has no zero, so an empty message stands a step before the shortest.
        zero = math.log2(next((size for size in sizes if size), 1)) - 1
        first, last = (math.log2(size) if size else zero for size in (sizes[0], sizes[-1]))
        right, bottom = width - RIGHT, height - BOTTOM

        def x(size: int) -> float:
            place = math.log2(size) if size else zero
            return LEFT + (right - LEFT) * (
                (place - first) / (last - first) if last > first else 0.5
            )

        def y(value: float) -> float:
            if is_linear:
                return bottom - (bottom - TOP) * value / high
            return bottom - (bottom - TOP) * math.log(value / low, high / low)

        parts = []
        for tick in ticks:
            kind = "parity" if self.unit == TIMES and math.isclose(tick, 1) else "grid"
            parts.append(
                f'<path class="{kind}" d="M{LEFT} {y(tick):.1f}H{right}"/><text class="y" '
                f'x="{LEFT - 8}" y="{y(tick):.1f}" dy="4" text-anchor="end">'
                f"{tick_name(tick, self.unit)}</text>"
            )
        for size in size_ticks(sizes, (right - LEFT) // 50):
            parts.append(
                f'<path class="grid" d="M{x(size):.1f} {TOP}V{bottom + 4}"/><text class="x" '
                f'x="{x(size):.1f}" y="{bottom + 20}" text-anchor="middle">{size_name(size)}</text>'
            )
        for line in sorted(self.lines, key=lambda line: line.role == Role.OURS):
            points = [(x(size), y(value)) for size, value in line.values.items()]
            parts.append(line.draw(points, points))
        edges = [LEFT - 4, *((x(a) + x(b)) / 2 for a, b in pairwise(sizes)), right + 4]
        for size, (start, end) in zip(sizes, pairwise(edges), strict=True):
            parts.append(
                f'<rect class="column" x="{start:.1f}" y="{TOP}" width="{end - start:.1f}" '
                f'height="{bottom - TOP}"><title>{self.readout(size)}</title></rect>'
            )
        return "\n".join(parts)

    def readout(self, size: int) -> str:
        rows = [size_name(size)]
        present = (line for line in self.lines if size in line.values)
        unit = self.unit if self.unit == TIMES else f" {self.unit}"
        for line in sorted(present, key=lambda line: -line.values[size]):
            note = f" ({line.notes[size]})" if size in line.notes else ""
            rows.append(f"{line.label}: {number(line.values[size])}{unit}{note}")
        return "\n".join(map(escape, rows))

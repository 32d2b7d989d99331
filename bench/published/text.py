"""Writes figures as Markdown."""

import math
import re
from collections.abc import Iterable, Sequence

import plot
from runs import NAMES

from .results import Results

NOT_MEASURED = "Not measured."


def number(value: float) -> str:
    return "\N{EN DASH}" if math.isnan(value) else plot.rounded(value)


def span(values: Iterable[float]) -> str:
    ordered = sorted(value for value in values if not math.isnan(value)) or [math.nan]
    return " to ".join(dict.fromkeys(map(number, [ordered[0], ordered[-1]])))


def literal(text: str) -> str:
    return re.sub(r"([\\`*|<\[])", r"\\\1", text)


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [
        [number(cell) if isinstance(cell, float) else str(cell) for cell in row] for row in rows
    ]
    if not cells:
        return NOT_MEASURED
    first, *others = (f"| {' | '.join(row)} |" for row in [head, *cells])
    return "\n".join([first, "|---" * len(head) + "|", *others])


def in_bytes(label: str) -> str:
    """Names the size that ends a label, as in "all_reduce 4096"."""
    return re.sub(r" (\d+)$", lambda size: f", {plot.size_name(int(size[1]))}", literal(label))


def against_gloo(results: Results, name: str) -> str:
    rows = results.rows(name, 3)
    shown = ["DDP step", *(f"all_reduce {size}" for size in [4 << 10, 256 << 10, 64 << 20])]
    labels = [label for label in shown if label in rows]
    head = ["Microseconds", "Stretto", "Gloo", "Times as fast"]
    return table(head, ([in_bytes(label), *rows[label]] for label in labels))


def machine(results: Results, kind: str) -> str:
    if not results.outcomes:
        return f"- **{kind}:** not measured."
    lines = (line for name in results.outcomes for line in results.lines(name))
    torch = {line.partition(",")[0] for line in lines if line.startswith("torch ")}
    peers = results.files("collectives").get("all_reduce", {}).get("releases", {})
    releases = [f"{NAMES[name].removesuffix(' 5')} {release}" for name, release in peers.items()]
    described = literal("; ".join([*results.machine.values(), *releases, *sorted(torch)]))
    return f"- **{kind}**, on {results.date}: {described}."

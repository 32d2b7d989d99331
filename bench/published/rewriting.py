"""Puts the figures into the pages, each between its markers <!-- NAME --> and <!-- /NAME -->."""

import contextlib
from pathlib import Path

import pages
from fields import InputError
from output import staged

from . import cpu, gpu, text
from .results import Results

PLOT = "docs/headline.svg"


def filled(path: Path, blocks: dict[str, str]) -> str:
    page = path.read_text("utf-8")
    for name, block in blocks.items():
        opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
        before, _, rest = page.partition(opening)
        _, found, after = rest.partition(closing)
        if not found:
            raise InputError(f"{path} lacks {opening} and then {closing}")
        page = f"{before}{opening}\n\n{block}\n\n{closing}{after}"
    return page


def rewrite(root: Path, results: Path) -> None:
    """Changes all of the files, or none."""
    on_cpu, on_gpu = Results(results / "cpu.json"), Results(results / "gpu.json")
    if not (on_cpu.outcomes or on_gpu.outcomes):
        raise InputError(f"{results} has neither cpu.json nor gpu.json")
    plotted = [run for op, run in on_cpu.runs("collectives").items() if op in cpu.EQUAL_BLOCKS]
    headline = [
        f"![How many times as fast as the fastest MPI each collective is]({PLOT})"
        if plotted
        else "",
        cpu.headline(on_cpu),
        gpu.headline(on_gpu),
        "[Performance](docs/performance.md) has all the figures, and the method.",
    ]
    machines = f"{text.machine(on_cpu, 'CPU')}\n{text.machine(on_gpu, 'GPU')}"
    blocks = {
        root / "README.md": {"headline": "\n\n".join(filter(None, headline))},
        root / "docs/performance.md": {"machines": machines}
        | cpu.blocks(on_cpu)
        | gpu.blocks(on_gpu),
    }
    texts = {path: filled(path, named) for path, named in blocks.items()}
    if plotted:
        texts[root / PLOT] = pages.headline(plotted)
    with contextlib.ExitStack() as stack:
        for path, content in texts.items():
            stack.enter_context(staged(path, content))

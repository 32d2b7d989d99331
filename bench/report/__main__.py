"""Turns the JSON files of stretto-bench and compare.py into plots."""

import argparse
import contextlib
import sys
from pathlib import Path

import pages
from fields import InputError
from output import staged
from runs import read


def main() -> None:
    parser = argparse.ArgumentParser(prog="stretto-report", description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE.json")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE.html",
        help="write a self-contained page of latency, bandwidth and ratio plots",
    )
    parser.add_argument(
        "--headline",
        type=Path,
        metavar="FILE.svg",
        help="write one chart, with a bar for each operation's speed over its fastest peer",
    )
    options = parser.parse_args()
    wanted = [(options.output, pages.report), (options.headline, pages.headline)]
    outputs = [(path, render) for path, render in wanted if path]
    if not outputs:
        parser.error("give -o FILE.html, --headline FILE.svg or both")
    files = {path.resolve(): path for path in options.files}
    runs = [run for path in files.values() for run in read(path)]
    for path, _ in outputs:
        # "-o *.json" would take the first result for the output.
        if path.resolve() in files or path.suffix == ".json":
            parser.error(f"{path} cannot be an output: it is an input, another output or JSON")
        files[path.resolve()] = path
    texts = [(path, render(runs)) for path, render in outputs]
    with contextlib.ExitStack() as stack:
        for path, text in texts:
            stack.enter_context(staged(path, text))


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"stretto-report: {error}")

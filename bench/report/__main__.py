"""Turns the JSON files of stretto-bench and compare.py into plots."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import pages
from runs import InputError, read


@contextlib.contextmanager
def staged(path: Path, text: str) -> Iterator[None]:
    """The file appears once the block has succeeded. Pipes and descriptors are added to."""
    target = path.resolve()
    draft = Path(f"{target}.{os.getpid()}.tmp")
    try:
        is_descriptor = str(path.parent) in ("/dev", "/dev/fd", "/proc/self/fd")
        if is_descriptor or (path.exists() and not path.is_file()):
            with path.open("a", encoding="utf-8") as stream:
                stream.write(text)
            yield
        else:
            draft.write_text(text, "utf-8")
            yield
            draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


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
        help="write one plot of each operation's speed over its fastest peer",
    )
    options = parser.parse_args()
    wanted = [(options.output, pages.report), (options.headline, pages.headline)]
    outputs = [(path, render) for path, render in wanted if path]
    if not outputs:
        parser.error("give -o FILE.html, --headline FILE.svg or both")
    files = {path.resolve(): path for path in options.files}
    runs = [read(path) for path in files.values()]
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

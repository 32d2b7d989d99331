#!/usr/bin/env python3
"""Counts the instructions in each call of short_calls.cpp, with callgrind."""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path


def count(program: Path, folder: Path) -> None:
    profile = folder / "callgrind.out"
    callgrind = ["valgrind", "-q", "--tool=callgrind", "--collect-atstart=no", "--combine-dumps=no"]
    subprocess.run([*callgrind, f"--callgrind-out-file={profile}", program], check=True)
    print("# Instructions in a call of 8 bytes")
    for dump in sorted(folder.glob("callgrind.out.?")):
        text = dump.read_text()
        label = re.search(r"Client Request: (\d+) (.*)", text)
        total = re.search(r"^totals: (\d+)", text, re.MULTILINE)
        if not label or not total:
            sys.exit(f"instructions.py: {dump} has no label or no total")
        print(f"{label[2]:26}{int(total[1]) / int(label[1]):6.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[1] / "build")
    parser.add_argument("--keep", type=Path, help="a folder for the profiles, one for each call")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        count(options.build.resolve() / "bench/short-calls", folder)


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"instructions.py: {error}")

#!/usr/bin/env python3
"""Compiles the sample kernels, simulates them, and checks each against host code."""

import argparse
import itertools
import json
import operator
import random
import subprocess
import sys
import tempfile
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gcn_toolchain import MISSING, opencl_compiler

HERE = Path(__file__).resolve().parent
PROGRAM = HERE.parents[2] / "build/workloads/wavefront/stretto-wavefront"


@dataclass
class In:
    content: bytes


@dataclass
class Out:
    expected: bytes


@dataclass
class Sample:
    grid: str
    block: str
    arguments: list[In | Out | str]


def numbers(count: int, seed: int) -> list[int]:
    """Small enough for floating-point sums of their products to be exact, in any order."""
    return random.Random(seed).choices(range(-20, 21), k=count)


def floats(values: Sequence[float]) -> bytes:
    return array("f", values).tobytes()


def ints(values: Sequence[int]) -> bytes:
    return array("i", values).tobytes()


def vector_add() -> Sample:
    n = 1_000_000
    a, b = numbers(n, 1), numbers(n, 2)
    sums = [x + y for x, y in zip(a, b, strict=True)]
    return Sample(f"{n}", "256", [In(floats(a)), In(floats(b)), Out(floats(sums)), f"i32:{n}"])


def fir() -> Sample:
    n, taps = 65536, 16
    signal, weights = numbers(n + taps - 1, 1), numbers(taps, 2)
    out = [sum(map(operator.mul, weights[::-1], signal[i : i + taps])) for i in range(n)]
    return Sample(
        f"{n}", "256", [In(floats(signal)), In(floats(weights)), Out(floats(out)), f"i32:{taps}"]
    )


def matrix_product() -> Sample:
    n = 256
    a, b = numbers(n * n, 1), numbers(n * n, 2)
    rows, columns = [a[i * n : i * n + n] for i in range(n)], [b[i::n] for i in range(n)]
    product = [sum(map(operator.mul, row, column)) for row in rows for column in columns]
    return Sample(
        f"{n},{n}", "16,16", [In(floats(a)), In(floats(b)), Out(floats(product)), f"i32:{n}"]
    )


def stencil() -> Sample:
    width, height = 700, 500
    cells = numbers(width * height, 1)
    out: list[float] = list(cells)
    for y, x in itertools.product(range(1, height - 1), range(1, width - 1)):
        i = y * width + x
        out[i] = (cells[i - 1] + cells[i + 1] + cells[i - width] + cells[i + width]) / 4
    return Sample(
        f"{width},{height}",
        "32,8",
        [In(floats(cells)), Out(floats(out)), f"i32:{width}", f"i32:{height}"],
    )


def reduction() -> Sample:
    values = numbers(1 << 18, 1)
    sums = [sum(values[i : i + 256]) for i in range(0, len(values), 256)]
    return Sample(f"{len(values)}", "256", [In(ints(values)), Out(ints(sums)), "local:1024"])


def scan() -> Sample:
    values = numbers(1 << 18, 1)
    waves = (itertools.accumulate(values[i : i + 64]) for i in range(0, len(values), 64))
    sums = ints(list(itertools.chain.from_iterable(waves)))
    return Sample(f"{len(values)}", "256", [In(ints(values)), Out(sums), Out(sums)])


def histogram() -> Sample:
    data = random.Random(1).randbytes(1 << 21)
    counts = [data.count(value) for value in range(256)]
    return Sample("65536", "256", [In(data), Out(ints(counts)), f"u32:{len(data)}"])


SAMPLES: list[Callable[[], Sample]] = [
    vector_add,
    fir,
    matrix_product,
    stencil,
    reduction,
    scan,
    histogram,
]


class Prepared:
    """A compiled sample, with its files in `folder`."""

    def __init__(self, name: str, sample: Sample, folder: Path) -> None:
        compiler = opencl_compiler() or sys.exit(MISSING)
        self.name = name
        stem = folder / name
        subprocess.run(
            [*compiler, "-O2", HERE / f"{self.name}.cl", "-o", f"{stem}.hsaco"], check=True
        )
        self.report = Path(f"{stem}.json")
        self.outputs: dict[Path, bytes] = {}
        self.words = [f"{stem}.hsaco", "--kernel", self.name, "--json", str(self.report)]
        self.words += ["--grid", sample.grid, "--block", sample.block]
        for index, argument in enumerate(sample.arguments):
            path = Path(f"{stem}.{index}")
            if isinstance(argument, In):
                path.write_bytes(argument.content)
                self.words.append(f"--arg=in:{path}")
            elif isinstance(argument, Out):
                self.outputs[path] = argument.expected
                self.words.append(f"--arg=out:{path}:{len(argument.expected)}")
            else:
                self.words.append(f"--arg={argument}")

    def run(self, command: Sequence[str]) -> dict[str, Any]:
        """Returns the report, once the outputs are found right."""
        finished = subprocess.run(
            [*command, *self.words], capture_output=True, text=True, check=False
        )
        if finished.returncode != 0:
            sys.exit(f"{self.name} failed:\n{finished.stderr}")
        for path, expected in self.outputs.items():
            if path.read_bytes() != expected:
                sys.exit(f"{self.name} differs from the host's result")
            path.unlink()
        report: dict[str, Any] = json.loads(self.report.read_text())
        return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "command",
        nargs=argparse.REMAINDER,
        help="how to start the simulator, such as: mpirun -n 2 stretto-wavefront --functional",
    )
    command = parser.parse_args().command
    if not command and not PROGRAM.exists():
        sys.exit(f"{PROGRAM} is not built: run ./dev build")
    print(f"{'Sample':16}{'Cycles':>10}{'Instructions':>14}{'Millions/s':>12}  Result")
    with tempfile.TemporaryDirectory() as folder:
        for make in SAMPLES:
            report = Prepared(make.__name__, make(), Path(folder)).run(
                command or [str(PROGRAM), "--threads=1"]
            )
            rate = report["host"]["instructions_per_second"] / 1e6
            counts = f"{report['cycles']:10,}{report['instructions']:14,}"
            print(f"{make.__name__:16}{counts}{rate:12.1f}  matches the host", flush=True)


if __name__ == "__main__":
    main()

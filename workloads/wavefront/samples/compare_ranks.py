#!/usr/bin/env python3
"""Times the samples on one rank and on two, in alternating rounds, and prints the medians."""

import argparse
import dataclasses
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from run_samples import PROGRAM, SAMPLES, Prepared, histogram


def launcher(ranks: int, transport: str) -> list[str]:
    return [
        "env",
        f"STRETTO_TRANSPORT={transport}",
        "mpirun",
        "-n",
        str(ranks),
        "--bind-to",
        "core",
    ]


def measure(sample: Prepared, commands: dict[str, list[str]], rounds: int) -> str:
    hosts: dict[str, list[dict[str, Any]]] = {name: [] for name in commands}
    timings = set()
    for _ in range(rounds):
        for name, command in commands.items():
            report = sample.run(command)
            hosts[name].append(report["host"])
            timings.add((report["cycles"], report["instructions"]))
    if len(timings) != 1:
        sys.exit(f"{sample.name} took different cycles: {timings}")

    def median(name: str, key: str) -> float:
        return float(statistics.median(host[key] for host in hosts[name]))

    cycles, instructions = timings.pop()
    cells = [f"{cycles:,}", f"{instructions:,}"]
    cells.append(f"{median('one', 'instructions_per_second') / 1e6:.1f}")
    for name in ["shm", "mpi"]:
        cells.append(f"{median('one', 'seconds') / median(name, 'seconds'):.2f}")
        cells.append(
            f"{1e3 * median(name, 'collective_seconds'):.1f} of {1e3 * median(name, 'seconds'):.1f}"
        )
    return " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default=str(PROGRAM))
    parser.add_argument("--rounds", type=int, default=7)
    flags = parser.parse_args()
    launchers = {"one": launcher(1, "shm"), "shm": launcher(2, "shm"), "mpi": launcher(2, "mpi")}
    commands = {name: [*words, flags.program, "--workers=1"] for name, words in launchers.items()}
    titles = ["Sample", "Grid", "Cycles", "Instructions", "One core, millions/s"]
    titles += ["Two ranks, `shm`", "In collectives, ms", "Two ranks, `mpi`", "In collectives, ms"]
    print(f"| {' | '.join(titles)} |\n|{'---|' * len(titles)}")
    with tempfile.TemporaryDirectory() as folder:
        samples = [(make.__name__, make()) for make in SAMPLES]
        # With four work-groups there is little to do in a window, so latency decides.
        samples.append(("histogram", dataclasses.replace(histogram(), grid="1024")))
        for name, sample in samples:
            row = measure(Prepared(name, sample, Path(folder)), commands, flags.rounds)
            print(f"| `{name}` | {sample.grid} | {row} |", flush=True)


if __name__ == "__main__":
    main()

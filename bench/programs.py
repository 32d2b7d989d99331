#!/usr/bin/env python3
"""Times installed MPI programs without libstretto-mpi.so and with it, in alternating runs.

    bench/programs.py --expect 'hpcc=Success=1' hpcc=hpcc 'LAMMPS=lmp -in in.melt'

The whole time includes the launcher. The time in collectives is the ranks' mean time in the
blocking ones, waiting included. collective_timer.cpp takes it on both sides.
"""

import argparse
import json
import math
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SIDES = ["without", "with"]


@dataclass
class Program:
    name: str
    command: str
    expected: str  # a regular expression that its output must hold


@dataclass
class Run:
    whole_s: float
    collectives_s: float
    calls: int


def run_once(program: Program, launcher: str, preloads: list[Path]) -> Run:
    with tempfile.NamedTemporaryFile("r") as tallies:
        command = [
            *shlex.split(launcher),
            "env",
            f"LD_PRELOAD={':'.join(map(str, preloads))}",
            f"COLLECTIVE_TIMER_FILE={tallies.name}",
            *shlex.split(program.command),
        ]
        start = time.perf_counter()
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        whole = time.perf_counter() - start
        ranks = [[int(word) for word in line.split()] for line in tallies]
    faults = {
        f"ended with status {done.returncode}": done.returncode != 0,
        f"did not print '{program.expected}'": not re.search(program.expected, done.stdout),
        "made the library warn": "stretto: warning" in done.stderr,
        "made no collective through MPI's C functions": not any(calls for calls, _ in ranks),
    }
    for fault, has_happened in faults.items():
        if has_happened:
            output = (done.stdout + done.stderr)[-2000:]
            sys.exit(f"{shlex.join(command)}\n{output}\n{program.name} {fault}")
    return Run(
        whole, statistics.mean(ns for _, ns in ranks) / 1e9, max(calls for calls, _ in ranks)
    )


def median_with_interval(values: list[float]) -> dict[str, float]:
    """The sign test's 95% interval, which assumes no distribution, or the range of under six."""
    ordered, n = sorted(values), len(values)
    dropped = 0
    while sum(math.comb(n, k) for k in range(dropped + 2)) / 2**n <= 0.025:
        dropped += 1
    return {"median": statistics.median(values), "low": ordered[dropped], "high": ordered[~dropped]}


def measure(
    program: Program, launcher: str, preloads: dict[str, list[Path]], turns: int
) -> dict[str, Any]:
    run_once(program, launcher, preloads["with"])  # brings the files into memory
    runs: dict[str, list[Run]] = {side: [] for side in SIDES}
    for number in range(turns):
        for side in SIDES if number % 2 == 0 else reversed(SIDES):
            runs[side].append(run_once(program, launcher, preloads[side]))
    result: dict[str, Any] = {"name": program.name, "command": program.command}
    for side in SIDES:
        result[side] = {
            "whole_s": [run.whole_s for run in runs[side]],
            "collectives_s": [run.collectives_s for run in runs[side]],
            "calls": statistics.median_low(run.calls for run in runs[side]),
        }
    for part in ["whole", "collectives"]:
        pairs = zip(result["with"][f"{part}_s"], result["without"][f"{part}_s"], strict=True)
        result[f"{part}_ratio"] = median_with_interval([ours / hosts for ours, hosts in pairs])
    return result


def describe(result: dict[str, Any]) -> str:
    lines = [f"{result['name']}, {result['with']['calls']} collectives"]
    for part in ["whole", "collectives"]:
        hosts, ours = (statistics.median(result[side][f"{part}_s"]) for side in SIDES)
        ratio = "{median:.3f} ({low:.3f} to {high:.3f})".format(**result[f"{part}_ratio"])
        lines.append(f"  {part:12} {hosts:.4f} s without, {ours:.4f} s with, ratio {ratio}")
    return "\n".join(lines)


def named(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value.strip():
        raise argparse.ArgumentTypeError(f"'{text}' needs a name, then =, then text")
    return name, value


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("programs", nargs="+", type=named, metavar="NAME=COMMAND")
    parser.add_argument(
        "--expect",
        action="append",
        default=[],
        type=named,
        metavar="NAME=PATTERN",
        help="a regular expression that the program prints if its result is right",
    )
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[1] / "build")
    parser.add_argument("--launcher", default="mpirun -n 2 --bind-to core")
    parser.add_argument("--turns", type=int, default=11, help="each has one run of each side")
    parser.add_argument("--json", type=Path, help="where to write every run's times")
    options = parser.parse_intermixed_args()
    timer = options.build.resolve() / "bench/libcollective-timer.so"
    preloads = {"without": [timer], "with": [timer, options.build.resolve() / "libstretto-mpi.so"]}
    expected = dict(options.expect)
    if options.turns < 1:
        parser.error("--turns must be at least 1")
    if strangers := expected.keys() - dict(options.programs).keys():
        parser.error(f"--expect: there is no program {min(strangers)}")
    if missing := [path for path in preloads["with"] if not path.exists()]:
        parser.error(f"{missing[0]} has not been built")
    if options.json and not os.access(options.json.parent, os.W_OK):
        parser.error(f"--json: nothing can be written in {options.json.parent}")

    results = []
    for name, command in options.programs:
        program = Program(name, command, expected.get(name, ""))
        results.append(measure(program, options.launcher, preloads, options.turns))
        print(describe(results[-1]), flush=True)
    if options.json:
        about = {"launcher": options.launcher, "turns": options.turns, "programs": results}
        document = {"format": "stretto-programs", "version": 1} | about
        options.json.write_text(json.dumps(document, indent=1) + "\n")


if __name__ == "__main__":
    main()

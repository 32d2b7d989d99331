#!/usr/bin/env python3
"""Measures the published figures, and writes them into the README and docs/performance.md.

The steps cpu and gpu run the benchmarks, and keep their results in cpu.json and gpu.json. The step
pages rewrites the tables and the plot from those files. With no step named, all are taken that
this machine can take.
"""

import argparse
import math
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from published import ROOT, InputError, cpu, gpu, rewriting
from published.results import Results
from published.running import Setup

PARTS = {"cpu": cpu, "gpu": gpu}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("steps", nargs="*", metavar="cpu|gpu|pages")
    add("--build", type=Path, default=ROOT / "build")
    add("--results", type=Path, help="the folder of cpu.json and gpu.json; bench/results")
    add("--python", default=sys.executable, help="one that has torch")
    add("--package", type=Path, help="where Stretto's package is, if that Python lacks it")
    add("--programs", type=Path, help="a file with one argument of programs.py on each line")
    add(
        "--only",
        nargs="+",
        metavar="NAME",
        help="run these benchmarks, and keep the others' results",
    )
    add("--seconds", type=float, default=math.inf, help="stop measuring after this long")
    add("--brief", action="store_true", help="only try the benchmarks, with few and short calls")
    options = parser.parse_args()
    if unknown := set(options.steps) - {*PARTS, "pages"}:
        parser.error(f"the steps are cpu, gpu and pages, not {', '.join(unknown)}")
    if options.brief and not (options.results and options.steps):
        parser.error("--brief gives no figures to publish, so it needs --results and a step")
    options.results = options.results or ROOT / "bench/results"
    if not options.steps:
        options.steps = ["cpu", *(["gpu"] if shutil.which("nvidia-smi") else []), "pages"]
    return options


def measure(options: argparse.Namespace, parts: list[str]) -> list[str]:
    """Returns the names of the benchmarks that failed. Each result is saved as it comes."""
    setup = Setup(options)
    benchmarks = {part: PARTS[part].benchmarks(setup) for part in parts}
    names = [benchmark.name for listed in benchmarks.values() for benchmark in listed]
    if unknown := set(options.only or []) - set(names):
        raise InputError(f"{', '.join(unknown)} is not among {', '.join(names)}")
    deadline = time.monotonic() + options.seconds
    failed = []
    for part, listed in benchmarks.items():
        chosen = [benchmark for benchmark in listed if benchmark.name in (options.only or names)]
        if not chosen:
            continue
        results = Results(options.results / f"{part}.json")
        results.begin(PARTS[part].machine(setup), keeps_earlier=bool(options.only))
        for benchmark in chosen:
            outcome = setup.run(benchmark, deadline - time.monotonic())
            results.add(benchmark.name, outcome)
            failed += [benchmark.name] if "error" in outcome else []
    return failed


def main() -> None:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the benchmark is ended too
    parts = [part for part in PARTS if part in options.steps]
    failed = measure(options, parts) if parts else []
    if "pages" in options.steps:
        rewriting.rewrite(ROOT, options.results)
    if failed:
        raise InputError(f"some benchmarks failed; run them again with --only {' '.join(failed)}")


if __name__ == "__main__":
    try:
        main()
    except (InputError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"figures.py: {error}")
    except KeyboardInterrupt:
        sys.exit("figures.py: interrupted; the results so far are kept")

#!/usr/bin/env python3
"""Simulates Stretto's schedules beside SimGrid's Open MPI and MPICH selectors, on a fat tree."""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

# The rivals find their hosts in the first all_reduce or bcast, which takes long to simulate. So
# the operations of one row share a run.
RUNS = [["all_reduce", "bcast"], ["reduce_scatter"], ["all_gather"], ["all_to_all"]]
OPS = [op for run in RUNS for op in run]
RIVALS = ["ompi", "mpich"]
FLOAT_BYTES = 4
KILLED_AT_THE_LIMIT = 128 + 9
# What a rank spends on each message, in seconds. Copies and arithmetic are free on both sides.
OVERHEAD = 0.15e-6
SETTINGS = {
    "smpi/simulate-computation": "no",
    "smpi/privatization": "no",
    "smpi/bw-factor": "0:1",
    "smpi/lat-factor": "0:1",
    "smpi/os": f"0:{OVERHEAD}:0",
    "smpi/ois": f"0:{OVERHEAD}:0",
    "smpi/or": f"0:{OVERHEAD}:0",
    # As on a real network, a short message travels before its receive is posted.
    "smpi/async-small-thresh": "8192",
    # Acknowledgements would tie all flows into one system of equations.
    "network/crosstraffic": "0",
    "contexts/stack-size": "256",
}
# SimGrid shares out the links again at every event, and counts events this close in time as one.
FINE_SECONDS = 1e-8

Point = tuple[str, int]  # an operation, and the bytes of its larger buffer
Results = dict[Point, tuple[float, str]]  # microseconds, and the algorithm


def simulate(options: argparse.Namespace, contender: str, points: list[Point]) -> Results:
    """Returns the points that ended within the limit."""
    is_rival = contender in RIVALS
    settings = SETTINGS | ({"smpi/coll-selector": contender} if is_rival else {})
    settings["surf/precision"] = str(FINE_SECONDS if is_rival else options.resolution)
    per_host = options.ranks_per_host
    job = {"FAT_TREE_HOSTS": options.ranks // per_host, "FAT_TREE_RANKS_PER_HOST": per_host}
    modules = options.build.resolve() / "bench"
    command = [
        *["smpirun", "-np", options.ranks, "--log=root.thres:error", "-hostfile", "hosts"],
        *["-platform", modules / "libfat-tree.so"],
        *[f"--cfg={name}:{value}" for name, value in settings.items()],
        modules / "libreplay.so",
        *[word for point in points for word in (*point, "mpi" if is_rival else contender)],
    ]
    with tempfile.TemporaryDirectory() as folder:
        first_cores = (rank - rank % per_host for rank in range(options.ranks))
        Path(folder, "hosts").write_text("".join(f"core{core}\n" for core in first_cores))
        run = subprocess.run(
            list(map(str, command)),
            cwd=folder,
            env=os.environ | {name: str(value) for name, value in job.items()},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (options.limit,) * 2),
            capture_output=True,
            text=True,
            check=False,
        )
    rows = [line.split() for line in run.stdout.splitlines() if line.startswith(tuple(OPS))]
    if len(rows) < len(points):
        # Some of the rivals' algorithms hang or abort on numbers other than powers of two.
        cause = run.stderr.strip().partition("\n")[0]
        print(f"{contender} stopped at {points[len(rows)]}: {cause}", file=sys.stderr)
    if not rows and run.returncode != KILLED_AT_THE_LIMIT and not is_rival:
        sys.exit(run.stderr)
    return {(op, int(size)): (float(time), name) for op, size, time, name in rows}


def time_rival(options: argparse.Namespace, rival: str, points: list[Point]) -> list[float | None]:
    """Microseconds, or None past the limit. Each answer is a file in the cache."""
    files = {
        (op, size): options.cache / f"{rival}-{options.ranks}-{options.ranks_per_host}-{op}-{size}"
        for op, size in points
    }
    if missing := [point for point in points if not files[point].exists()]:
        results = simulate(options, rival, missing)
        for point in missing:
            files[point].write_text(json.dumps(results[point][0] if point in results else None))
    return [json.loads(files[point].read_text()) for point in points]


def compare(options: argparse.Namespace, ops: list[str]) -> None:
    points = [
        (op, size)
        for op in ops
        for size in sorted(options.sizes)
        if op in RUNS[0] or size >= FLOAT_BYTES * options.ranks
    ]
    if not points:
        return
    theirs = zip(*(time_rival(options, rival, points) for rival in RIVALS), strict=True)
    rivals = dict(zip(points, theirs, strict=True))
    ours = simulate(options, options.algorithm, points)
    for op in ops:
        ratios: list[float] = []
        for size in (size for name, size in points if name == op):
            time, algorithm = ours.get((op, size), (None, ""))
            times = (time, *rivals[op, size])
            columns = " ".join(f"{'-' if one is None else round(one, 1):>11}" for one in times)
            best = min(filter(None, rivals[op, size]), default=None)
            if time and best:
                ratios.append(best / time)
            ratio = f"{ratios[-1]:.2f}" if time and best else "-"
            print(f"{op:14} {size:>9} {columns} {ratio:>6}  {algorithm}", flush=True)
        if ratios:
            print(f"{op}: geometric mean {statistics.geometric_mean(ratios):.2f}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[1] / "build")
    parser.add_argument("--ranks", type=int, default=256)
    parser.add_argument("--ranks-per-host", type=int, default=8)
    parser.add_argument("--op", nargs="+", choices=OPS, default=OPS)
    parser.add_argument(
        "--sizes",
        nargs="+",
        type=int,
        default=[64, 1 << 13, 1 << 17, 1 << 21],
        help="of the larger buffer, in bytes; one without a float for each block is skipped",
    )
    parser.add_argument("--algorithm", default="auto", help="the schedule to replay")
    parser.add_argument(
        "--limit", type=int, default=60, help="CPU seconds for a run; what it leaves shows as -"
    )
    parser.add_argument(
        "--resolution",
        type=float,
        choices=[FINE_SECONDS, 1e-7],
        default=FINE_SECONDS,
        help="of time in Stretto's runs, in seconds; long ones need the coarser to end in time",
    )
    parser.add_argument("--cache", type=Path, help="a folder that keeps the rivals' times")
    options = parser.parse_args()
    if min(options.ranks - 1, options.ranks_per_host, options.limit) < 1:
        parser.error("it needs two ranks, one on each host, and a second to run")
    if options.ranks % options.ranks_per_host != 0:
        parser.error("--ranks must be a multiple of --ranks-per-host")
    if not all(FLOAT_BYTES <= size <= 1 << 30 for size in options.sizes):
        parser.error("sizes must be from 4 bytes to 1 GiB")
    return options


def main() -> None:
    options = parse_options()
    print(f"{'op':14} {'bytes':>9} {'stretto us':>11} {'ompi us':>11} {'mpich us':>11}  ratio")
    with tempfile.TemporaryDirectory() as folder:
        options.cache = options.cache or Path(folder)
        options.cache.mkdir(parents=True, exist_ok=True)
        for run in RUNS:
            compare(options, [op for op in run if op in options.op])


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Simulates Stretto's schedules beside SimGrid's Open MPI and MPICH selectors, on a fat tree."""

import argparse
import math
import statistics
import subprocess
import tempfile
from pathlib import Path

OPS = ["all_reduce", "reduce_scatter", "all_gather", "bcast", "all_to_all"]
HOSTS_PER_SWITCH = 8
UPLINKS = 4
LINK_LATENCY = 0.5e-6
BYTES_PER_SECOND = 12.5e9
# What a rank spends on each message, in seconds. Copies and arithmetic are free on both sides.
OVERHEAD = 0.15e-6
SETTINGS = {
    "simulate-computation": "no",
    "privatization": "no",
    "bw-factor": "0:1",
    "lat-factor": "0:1",
    "os": f"0:{OVERHEAD}:0",
    "ois": f"0:{OVERHEAD}:0",
    "or": f"0:{OVERHEAD}:0",
    # As on a real network, a short message travels before its receive is posted.
    "async-small-thresh": "8192",
}


def write_platform(folder: Path, ranks: int, per_host: int) -> None:
    switches = max(math.ceil(ranks / per_host / HOSTS_PER_SWITCH), 2)
    (folder / "platform.xml").write_text(
        f"""<?xml version='1.0'?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<platform version="4.1">
  <cluster id="cluster" prefix="host" suffix="" radical="0-{switches * HOSTS_PER_SWITCH - 1}"
    speed="1Gf" core="{per_host}" bw="{BYTES_PER_SECOND}Bps" lat="{LINK_LATENCY}s"
    loopback_bw="{8 * per_host}GBps" loopback_lat="0.2us"
    topology="FAT_TREE" topo_parameters="2;{HOSTS_PER_SWITCH},{switches};1,{UPLINKS};1,1"/>
</platform>
"""
    )
    (folder / "hosts").write_text("".join(f"host{rank // per_host}\n" for rank in range(ranks)))


def simulate(options: argparse.Namespace, folder: Path, op: str, contender: str) -> list[list[str]]:
    """For each size: the bytes, the microseconds, and Stretto's algorithm."""
    settings = SETTINGS | ({} if contender == "stretto" else {"coll-selector": contender})
    command = [
        *["smpirun", "-np", options.ranks, "--log=root.thres:error"],
        *["-platform", folder / "platform.xml", "-hostfile", folder / "hosts"],
        *[f"--cfg=smpi/{name}:{value}" for name, value in settings.items()],
        options.build.resolve() / "bench/libreplay.so",
        *["stretto" if contender == "stretto" else "mpi", op, options.ranks_per_host],
        *[4 * LINK_LATENCY, BYTES_PER_SECOND, *options.sizes],
    ]
    output = subprocess.check_output(list(map(str, command)), text=True, cwd=folder)
    return [line.split() for line in output.splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[1] / "build")
    parser.add_argument("--ranks", type=int, default=256)
    parser.add_argument("--ranks-per-host", type=int, default=8)
    parser.add_argument("--op", nargs="+", choices=OPS, default=OPS)
    parser.add_argument(
        "--sizes",
        nargs="+",
        type=int,
        default=[1 << 13, 1 << 17, 1 << 21],
        help="of the larger buffer, in bytes",
    )
    options = parser.parse_args()
    if options.ranks < 2 or options.ranks_per_host < 1 or min(options.sizes) < 4 * options.ranks:
        parser.error("it needs two ranks, one on each host, and four bytes for each in every size")

    print(f"{'op':14} {'bytes':>9} {'stretto us':>11} {'ompi us':>11} {'mpich us':>11}  ratio")
    with tempfile.TemporaryDirectory() as name:
        write_platform(Path(name), options.ranks, options.ranks_per_host)
        for op in options.op:
            runs = [simulate(options, Path(name), op, one) for one in ("stretto", "ompi", "mpich")]
            ratios = []
            for rows in zip(*runs, strict=True):
                size, _, algorithm = rows[0]
                ours, *theirs = times = [float(row[1]) for row in rows]
                ratios.append(min(theirs) / ours)
                columns = " ".join(f"{time:11.1f}" for time in times)
                print(f"{op:14} {size:>9} {columns} {ratios[-1]:6.2f}  {algorithm}", flush=True)
            print(f"{op}: geometric mean {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()

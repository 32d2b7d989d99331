#!/usr/bin/env python3
"""Compares Stretto with Open MPI 4 and 5 on hosts made of network namespaces. It needs root.

Each Open MPI runs with HAN, its collectives on two levels, and without. The contenders take turns
as in compare.py. `schedules` is Stretto without its two levels.
"""

import argparse
import contextlib
import json
import os
import shlex
import signal
import statistics
import subprocess
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from compare import ROOT, Contender, Job, compile_for, compile_worker, install, measure
from hosts import Hosts
from slow_links import Link

OPS = ["all_reduce", "reduce", "bcast", "reduce_scatter", "all_gather", "all_to_all"]
OPS += ["gather", "scatter", "barrier"]
OURS = ["stretto", "schedules"]
CONTENDERS = [*OURS, "ompi4", "ompi4_han", "ompi5", "ompi5_han"]
SIZES = [1 << n for n in range(6, 23, 2)]
Times = dict[str, float]  # in microseconds, by contender


@dataclass(frozen=True)
class Cluster:
    hosts: int
    ranks_each: int
    ops: list[str]
    sizes: list[int]
    batch_ms: float
    link: Link | None = None

    @property
    def ranks(self) -> int:
        return self.hosts * self.ranks_each


CLUSTERS = {
    "2x1": Cluster(2, 1, OPS, SIZES, 3),
    "2x2": Cluster(2, 2, OPS, SIZES, 3),
    "2x3": Cluster(2, 3, OPS, SIZES, 3),
    # So slow a network that two cores can keep up with 16 hosts.
    "16x1": Cluster(
        16, 1, ["all_reduce", "all_gather"], [64, 16384, 262144], 50, Link(2000, 0.025)
    ),
}


def pinned(worker: Path, script: Path) -> Path:
    """A program that runs the worker on a core of its rank's own."""
    cores = " ".join(map(str, sorted(os.sched_getaffinity(0))))
    command = f'taskset -c "${{cores[$OMPI_COMM_WORLD_RANK]}}" {shlex.quote(str(worker))} "$@"'
    script.write_text(f"#!/bin/bash\ncores=({cores})\nexec {command}\n")
    script.chmod(0o700)
    return script


def contenders(options: argparse.Namespace, cluster: Cluster, hosts: Hosts) -> Iterator[Contender]:
    is_crowded = cluster.ranks > len(os.sched_getaffinity(0))
    folder = options.build / "bench"
    slots = ",".join(f"{hosts.address(host)}:{cluster.ranks_each}" for host in range(cluster.hosts))
    for name in options.contenders:
        if cluster.ranks_each == 1 and (name == "schedules" or name.endswith("_han")):
            continue  # there is only one level
        mpirun, worker = "mpirun", folder / "worker"
        if name.startswith("ompi4"):
            worker = compile_worker(folder / "openmpi-worker", "mpicxx")
        elif name.startswith("ompi5"):
            prefix = install(options.peers, "ucc")
            mpirun = f"{prefix}/bin/mpirun"
            worker = compile_for(folder / "openmpi5-worker", prefix, prefix)
        settings = {"OMPI_MCA_coll_han_priority": "100" if name.endswith("_han") else "0"}
        settings["STRETTO_ALGORITHM"] = "schedule" if name == "schedules" else "auto"
        launcher = [*hosts.launcher(is_crowded, mpirun), "--host", slots]
        program = worker if is_crowded else pinned(worker, hosts.folder / f"{name}.sh")
        yield Contender(name, launcher, program, settings)


def modelled_us(build: Path, cluster: Cluster, link: Link, op: str, size: int, file: Path) -> float:
    settings = {
        "op": op,
        "ranks": cluster.ranks,
        "ranks-per-host": cluster.ranks_each,
        "latency": link.delay_us,
        "bandwidth": link.gigabytes_per_second,
        "json": file,
    }
    command = [f"{build}/bench/stretto-bench", "--simulate", "-b", str(size), "-e", str(size)]
    command += [f"--{name}={value}" for name, value in settings.items()]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return float(json.loads(file.read_text())["results"][0]["median_us"])


def ratio(times: Times) -> float:
    """The fastest Open MPI's time over Stretto's."""
    return min(time for name, time in times.items() if name.startswith("ompi")) / times["stretto"]


def summary(rows: Iterable[Times]) -> str:
    ratios = [ratio(times) for times in rows]
    return f"geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}"


def print_tables(cluster: Cluster, tables: dict[str, dict[int, Times]]) -> None:
    title = f"{cluster.hosts} hosts of {cluster.ranks_each}"
    for op, rows in tables.items():
        names = next(iter(rows.values()))
        print(f"# {op} of f32, {title}; microseconds")
        print(f"{'bytes':>9}", *(f"{name:>9}" for name in names), "  fastest peer over stretto")
        for size, times in rows.items():
            cells = [f"{time:9.{1 if time < 1000 else 0}f}" for time in times.values()]
            print(f"{size:9}", *cells, f"{ratio(times):6.2f}x")
        print(f"# {op}: {summary(rows.values())}")
    everything = [times for rows in tables.values() for times in rows.values()]
    print(f"# {title}, all together: {summary(everything)}\n", flush=True)


def compare(options: argparse.Namespace, cluster: Cluster) -> dict[str, dict[int, Times]]:
    """By operation and size."""
    tables: dict[str, dict[int, Times]] = {op: {} for op in options.op or cluster.ops}
    sizes = options.sizes or cluster.sizes
    # Short calls go first, since ranks that share cores avoid yielding for a while after long ones.
    cases = sorted({(0 if op == "barrier" else size, op) for op in tables for size in sizes})
    timing = argparse.Namespace(rounds=options.rounds, batch_ms=cluster.batch_ms, quick=True)
    with Hosts(cluster.hosts, cluster.link) as hosts, contextlib.ExitStack() as stack:
        jobs = []
        for contender in list(contenders(options, cluster, hosts)):
            jobs.append(Job(contender, cluster.ranks, hosts.folder / contender.name))
            stack.callback(jobs[-1].close)
            jobs[-1].time_batch("barrier", 0, 0)  # waits until it has started
        for size, op in cases:
            times = {name: time for name, (time, _) in measure(jobs, timing, op, size).items()}
            if cluster.link:
                file = hosts.folder / "model.json"
                times["model"] = modelled_us(options.build, cluster, cluster.link, op, size, file)
            tables[op][size] = times
        for job in jobs:
            job.dismiss()  # so that they end together
    return tables


def main() -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--clusters", nargs="+", choices=CLUSTERS, default=CLUSTERS, help="hosts x ranks on each"
    )
    parser.add_argument("--op", nargs="+", help="as in stretto-bench")
    parser.add_argument("--sizes", type=int, nargs="+")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--rounds", type=int, default=15, help="down to 3 for long calls")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--peers", type=Path, default=cache / "stretto/peers")
    options = parser.parse_args()
    options.build, options.peers = options.build.resolve(), options.peers.resolve()
    if os.geteuid() != 0:
        parser.error("network namespaces need root")
    if not (options.build / "bench/worker").exists():
        parser.error(f"{options.build} has no bench/worker: run ./dev build first")
    if "stretto" not in options.contenders or set(options.contenders) <= set(OURS):
        parser.error("--contenders must hold stretto and an Open MPI")
    if min([options.rounds, *(options.sizes or [])]) < 1:
        parser.error("--rounds and --sizes must be positive")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the namespaces go too
    for name in options.clusters:
        print_tables(CLUSTERS[name], compare(options, CLUSTERS[name]))


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"clusters.py: {error}")

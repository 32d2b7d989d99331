#!/usr/bin/env python3
"""Compares Stretto with Open MPI 4 and 5, UCC, MPICH and Intel MPI on this host.

All contenders run worker.cpp, and take turns batch by batch. Peers that are missing from
--peers are installed there from conda-forge with micromamba.

Ours are stretto, the native API; preload, the peers' own program on libstretto-mpi.so; and
allocated, the native API on its own buffers. floor is the barest exchange between two
processes, in the variant that is fastest at each size.
"""

import argparse
import contextlib
import json
import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = {"ucc": ["openmpi", "ucc", "ucx"], "mpich": ["mpich"], "impi": ["impi_rt"]}
# The prefix and the package that give each its release.
RELEASES = {
    "openmpi5": ("ucc", "openmpi"),
    "ucc": ("ucc", "ucc"),
    "mpich": ("mpich", "mpich"),
    "impi": ("impi", "impi_rt"),
}
PEERS = ["openmpi", "openmpi5", "ucc", "mpich", "impi"]
OURS = ["stretto", "preload", "allocated"]
MESSAGES = ["ping_pong", "send_recv"]
WORKER_SOURCES = ["worker.cpp", "case.hpp", "mpi_contender.hpp", "timing.hpp", "workload.hpp"]
# Every other size is an odd number of floats for each of two ranks.
SIZES = [(1 << n) + 8 * (n % 2) for n in range(6, 27)]
# Nothing here needs a network.
ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "PMIX_MCA_pif_base_retain_loopback": "1",
    "UCX_NET_DEVICES": "lo",
    "FI_TCP_IFACE": "lo",
}
UCC_SETTINGS = {
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_pml_ucx_tls": "any",
    "OMPI_MCA_pml_ucx_devices": "any",
    "OMPI_MCA_coll_ucc_enable": "1",
    "OMPI_MCA_coll_ucc_priority": "100",
}


@dataclass
class Contender:
    name: str
    launcher: list[str]
    worker: Path
    environment: dict[str, str] = field(default_factory=dict)
    arguments: list[str] = field(default_factory=list)


class Job:
    """A running contender, asleep until it is asked for a batch."""

    def __init__(self, contender: Contender, ranks: int, folder: Path) -> None:
        self.name = contender.name
        folder.mkdir()
        pipes = [folder / name for name in [*map(str, range(ranks)), "answers"]]
        for pipe in pipes:
            os.mkfifo(pipe)
        *self.orders, self.answers = (os.open(pipe, os.O_RDWR) for pipe in pipes)
        self.process = subprocess.Popen(
            [*contender.launcher, "-n", str(ranks), contender.worker, folder, *contender.arguments],
            env=os.environ | ENVIRONMENT | contender.environment,
            stdin=subprocess.DEVNULL,
        )

    def time_batch(self, op: str, size: int, seconds: float) -> dict[str, float]:
        """Seconds for each variant. Only the floor has several, and names them."""
        for pipe in self.orders:
            os.write(pipe, f"{op} {size} {seconds}\n".encode())
        while not select.select([self.answers], [], [], 1)[0]:
            if self.process.poll() is not None:
                sys.exit(f"{self.name} ended with status {self.process.returncode}")
        times: dict[str, float] = json.loads(os.read(self.answers, select.PIPE_BUF))
        return times

    def dismiss(self) -> None:
        for pipe in self.orders:
            os.write(pipe, b"end end\n")

    def close(self) -> None:
        self.dismiss()
        try:
            self.process.wait(30)
        except subprocess.TimeoutExpired:
            self.process.terminate()
        for pipe in [*self.orders, self.answers]:
            os.close(pipe)


def install(peers: Path, name: str) -> Path:
    prefix = peers / name
    if not (prefix / "bin/mpiexec").exists():
        print(f"Installing {' '.join(PACKAGES[name])} in {prefix}", file=sys.stderr)
        command = ["micromamba", "create", "-qy", "-p", str(prefix), "-c", "conda-forge"]
        subprocess.run([*command, *PACKAGES[name]], check=True, stdout=sys.stderr)
    return prefix


def releases(options: argparse.Namespace) -> dict[str, str]:
    """Of the peers that micromamba installed."""
    return {
        name: json.loads(record.read_text())["version"]
        for name, (prefix, package) in RELEASES.items()
        if name in options.against
        for record in (options.peers / prefix / "conda-meta").glob(f"{package}-[0-9]*.json")
    }


def compile_worker(target: Path, compiler: str, *flags: str) -> Path:
    """Kept until a source changes."""
    newest = max((ROOT / "bench" / name).stat().st_mtime for name in WORKER_SOURCES)
    if not target.exists() or target.stat().st_mtime < newest:
        common = ["-std=c++20", "-O3", f"-I{ROOT}", "-DWORKER_USES_MPI"]
        common += ["-falign-loops=64"]  # as in meson.build
        common += ["-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX"]
        partial = f"{target}.{os.getpid()}"  # another run may be using the target
        command = [compiler, *common, str(ROOT / "bench/worker.cpp"), "-o", partial, *flags]
        subprocess.run(command, check=True)
        Path(partial).replace(target)
    return target


def compile_for(target: Path, headers: Path, prefix: Path) -> Path:
    library = prefix / "lib"
    return compile_worker(
        target, "c++", f"-I{headers}/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lmpi"
    )


def contenders(options: argparse.Namespace, scratch: Path) -> Iterator[Contender]:
    is_crowded = options.ranks > len(os.sched_getaffinity(0))
    binding = ["--oversubscribe", "--bind-to", "none"] if is_crowded else ["--bind-to", "core"]
    folder = options.build / "bench"
    native = ["mpirun", *binding]
    plain = compile_worker(folder / "openmpi-worker", "mpicxx")
    preload = ["-x", f"LD_PRELOAD={options.build}/libstretto-mpi.so"]
    ours = [
        Contender("stretto", native, folder / "worker"),
        Contender("preload", [*native, *preload], plain),
        Contender("allocated", native, folder / "worker", {}, ["allocated"]),
    ]
    if options.ranks == 2 and not is_crowded:
        ours.append(
            Contender("floor", native, folder / "worker", {}, ["floor", f"{scratch}/rings"])
        )
    yield from (contender for contender in ours if contender.name in options.ours)
    for name in options.against:
        worker = folder / f"{name}-worker"
        if name == "openmpi":
            yield Contender(name, native, plain)
        elif name in ("openmpi5", "ucc"):
            prefix = install(options.peers, "ucc")
            launcher = [f"{prefix}/bin/mpirun", *binding]
            settings = UCC_SETTINGS if name == "ucc" else {"OMPI_MCA_pml": "ob1"}
            worker = compile_for(folder / "openmpi5-worker", prefix, prefix)
            yield Contender(name, launcher, worker, settings)
        elif name == "mpich":
            prefix = install(options.peers, name)
            launcher = [f"{prefix}/bin/mpiexec", "-bind-to", "none" if is_crowded else "core"]
            yield Contender(name, launcher, compile_for(worker, prefix, prefix))
        else:
            # Intel's runtime has no headers, and runs programs compiled with MPICH's.
            prefix = install(options.peers, name)
            compile_for(worker, install(options.peers, "mpich"), prefix)
            settings = {"I_MPI_ROOT": str(prefix), "I_MPI_FABRICS": "shm"}
            settings["PATH"] = f"{prefix}/bin:{os.environ['PATH']}"
            yield Contender(name, [f"{prefix}/bin/mpiexec.hydra"], worker, settings)


def fastest_variant(times: dict[str, list[float]]) -> tuple[float, str]:
    return min((statistics.median(values), variant) for variant, values in times.items())


def measure(
    jobs: list[Job], options: argparse.Namespace, op: str, size: int
) -> dict[str, tuple[float, str]]:
    """Each contender's median in microseconds, and its variant. They take turns to go first."""
    times: dict[str, dict[str, list[float]]] = {job.name: defaultdict(list) for job in jobs}
    start = time.monotonic()
    for turn in range(options.rounds):
        if options.quick and turn >= 3 and time.monotonic() - start > 0.25:
            break
        for job in jobs[turn % len(jobs) :] + jobs[: turn % len(jobs)]:
            for variant, seconds in job.time_batch(op, size, options.batch_ms / 1e3).items():
                times[job.name][variant].append(seconds * 1e6)
        if turn == 0:  # in which the contenders also prepare
            start = time.monotonic()
    return {name: fastest_variant(variants) for name, variants in times.items()}


def parse_options() -> argparse.Namespace:
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--op", nargs="+", default=["all_reduce"], help="as in stretto-bench")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--against", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--ours", nargs="+", choices=[*OURS, "floor"], default=[*OURS, "floor"])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--batch-ms", type=float, help="10, or 1 with --quick")
    parser.add_argument(
        "--quick", action="store_true", help="short batches, and down to 3 rounds of long calls"
    )
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--peers", type=Path, default=cache / "stretto/peers")
    parser.add_argument("--json", type=Path, help="a folder, which gets OP.json for each op")
    options = parser.parse_args()
    if not (options.build / "bench/worker").exists():
        parser.error(f"{options.build} has no bench/worker: run ./dev build first")
    if min(options.ranks, options.rounds, *options.sizes) < 1:
        parser.error("--ranks, --rounds and --sizes must be positive")
    if options.batch_ms is None:
        options.batch_ms = 1 if options.quick else 10
    options.peers = options.peers.resolve()
    options.build = options.build.resolve()
    if options.json:
        options.json.mkdir(parents=True, exist_ok=True)
    return options


def compare(jobs: list[Job], options: argparse.Namespace, op: str) -> None:
    rows: list[dict[str, object]] = []
    # The preloaded library leaves messages to the host MPI.
    jobs = [job for job in jobs if op not in MESSAGES or job.name != "preload"]
    ratios: dict[str, list[float]] = {job.name: [] for job in jobs if job.name in OURS}
    print(f"# {op} of f32, {options.ranks} ranks; microseconds, rewriting included")
    print(f"{'bytes':>9}", *(f"{job.name:>9}" for job in jobs), "  fastest peer over each of ours")
    for size in options.sizes:
        results = measure(jobs, options, op, size)
        medians = {name: median for name, (median, _) in results.items()}
        fastest = min(medians[name] for name in options.against)
        for name, values in ratios.items():
            values.append(fastest / medians[name])
        cells = [f"{median:9.{3 if median < 100 else 0}f}" for median in medians.values()]
        cells += [f"{values[-1]:6.2f}x" for values in ratios.values()]
        rows.append({"bytes": size, "median_us": medians})
        if "floor" in results:
            rows[-1]["floor_variant"] = results["floor"][1]
            cells.append(f" floor: {results['floor'][1]}")
        print(f"{size:9}", *cells, flush=True)
    for name, values in ratios.items():
        mean = statistics.geometric_mean(values)
        print(f"# {op}, {name}: geometric mean {mean:.2f}, least {min(values):.2f}")
    if options.json:
        document = {"format": "stretto-compare", "version": 1, "op": op, "ranks": options.ranks}
        document |= {"releases": releases(options), "results": rows}
        draft = options.json / f"{op}.json.tmp"
        draft.write_text(json.dumps(document, indent=2) + "\n")
        draft.replace(draft.with_suffix(""))


def main() -> None:
    options = parse_options()
    # In memory, because writing the floor's rings back to a disk would slow it.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch, contextlib.ExitStack() as stack:
        jobs = []
        for contender in list(contenders(options, Path(scratch))):
            jobs.append(Job(contender, options.ranks, Path(scratch) / contender.name))
            stack.callback(jobs[-1].close)
        for job in jobs:
            job.time_batch("barrier", 0, 0)  # waits until it has started
        for op in options.op:
            compare(jobs, options, op)
        for job in jobs:
            job.dismiss()  # so that they end together


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"compare.py: {error}")

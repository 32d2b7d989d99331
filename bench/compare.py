#!/usr/bin/env python3
"""Compares Stretto with Open MPI 4 and 5, UCC, MPICH and Intel MPI on this host.

All contenders run worker.cpp, and take turns batch by batch. Peers that are missing from
--peers are installed there from conda-forge with micromamba.

Ours are stretto, the native API; preload, the peers' own program on libstretto-mpi.so; and
allocated, the native API on its own buffers. floor is the least that a call must do.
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
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = {"ucc": ["openmpi", "ucc", "ucx"], "mpich": ["mpich"], "impi": ["impi_rt"]}
PEERS = ["openmpi", "openmpi5", "ucc", "mpich", "impi"]
OURS = ["stretto", "preload", "allocated"]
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

    def time_batch(self, op: str, size: int, seconds: float) -> float:
        for pipe in self.orders:
            os.write(pipe, f"{op} {size} {seconds}\n".encode())
        while not select.select([self.answers], [], [], 1)[0]:
            if self.process.poll() is not None:
                sys.exit(f"{self.name} ended with status {self.process.returncode}")
        return float(os.read(self.answers, 100))

    def close(self) -> None:
        for pipe in self.orders:
            os.write(pipe, b"end end\n")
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


def compile_worker(target: Path, compiler: str, *flags: str) -> Path:
    """Kept until a source changes."""
    newest = max(source.stat().st_mtime for source in ROOT.glob("bench/*.[ch]pp"))
    if not target.exists() or target.stat().st_mtime < newest:
        common = ["-std=c++20", "-O3", f"-I{ROOT}", "-DWORKER_USES_MPI"]
        common += ["-falign-loops=64"]  # as in meson.build
        common += ["-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX"]
        command = [compiler, *common, str(ROOT / "bench/worker.cpp"), "-o", str(target), *flags]
        subprocess.run(command, check=True)
    return target


def compile_for(target: Path, headers: Path, prefix: Path) -> Path:
    library = prefix / "lib"
    return compile_worker(
        target, "c++", f"-I{headers}/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lmpi"
    )


def contenders(options: argparse.Namespace) -> Iterator[Contender]:
    is_crowded = options.ranks > len(os.sched_getaffinity(0))
    binding = ["--oversubscribe", "--bind-to", "none"] if is_crowded else ["--bind-to", "core"]
    folder = options.build / "bench"
    native = ["mpirun", *binding]
    plain = compile_worker(folder / "openmpi-worker", "mpicxx")
    yield Contender("stretto", native, folder / "worker")
    preload = ["-x", f"LD_PRELOAD={options.build}/libstretto-mpi.so"]
    yield Contender("preload", [*native, *preload], plain)
    yield Contender("allocated", native, folder / "worker", {}, ["allocated"])
    if options.ranks == 2 and not is_crowded:
        yield Contender("floor", native, folder / "worker", {}, ["floor"])
    for name in options.against:
        worker = folder / f"{name}-worker"
        if name == "openmpi":
            yield Contender(name, native, plain)
        elif name in ("openmpi5", "ucc"):
            prefix = install(options.peers, "ucc")
            launcher = [f"{prefix}/bin/mpirun", *binding]
            settings = UCC_SETTINGS if name == "ucc" else {"OMPI_MCA_pml": "ob1"}
            yield Contender(name, launcher, compile_for(worker, prefix, prefix), settings)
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


def measure(jobs: list[Job], options: argparse.Namespace, op: str, size: int) -> dict[str, float]:
    """Each contender's median, in microseconds. The one to go first changes every round."""
    times: dict[str, list[float]] = {job.name: [] for job in jobs}
    for turn in range(options.rounds):
        for job in jobs[turn % len(jobs) :] + jobs[: turn % len(jobs)]:
            times[job.name].append(job.time_batch(op, size, options.batch_ms / 1e3) * 1e6)
    return {name: statistics.median(values) for name, values in times.items()}


def parse_options() -> argparse.Namespace:
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--op", nargs="+", default=["all_reduce"], help="as in stretto-bench")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--against", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--batch-ms", type=float, default=10)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--peers", type=Path, default=cache / "stretto/peers")
    parser.add_argument("--json", type=Path, help="a folder, which gets OP.json for each op")
    options = parser.parse_args()
    if not (options.build / "bench/worker").exists():
        parser.error(f"{options.build} has no bench/worker: run ./dev build first")
    if min(options.ranks, options.rounds, *options.sizes) < 1:
        parser.error("--ranks, --rounds and --sizes must be positive")
    options.peers = options.peers.resolve()
    options.build = options.build.resolve()
    if options.json:
        options.json.mkdir(parents=True, exist_ok=True)
    return options


def compare(jobs: list[Job], options: argparse.Namespace, op: str) -> None:
    rows = []
    # The preloaded library leaves messages to the host MPI.
    jobs = [job for job in jobs if (op, job.name) != ("ping_pong", "preload")]
    ratios: dict[str, list[float]] = {job.name: [] for job in jobs if job.name in OURS}
    print(f"# {op} of f32, {options.ranks} ranks; microseconds, rewriting included")
    print(f"{'bytes':>9}", *(f"{job.name:>9}" for job in jobs), "  fastest peer over each of ours")
    for size in options.sizes:
        medians = measure(jobs, options, op, size)
        fastest = min(medians[name] for name in options.against)
        for name, values in ratios.items():
            values.append(fastest / medians[name])
        cells = (f"{time:9.{3 if time < 100 else 0}f}" for time in medians.values())
        print(f"{size:9}", *cells, *(f"{row[-1]:6.2f}x" for row in ratios.values()), flush=True)
        rows.append({"bytes": size, "median_us": medians})
    for name, values in ratios.items():
        mean = statistics.geometric_mean(values)
        print(f"# {op}, {name}: geometric mean {mean:.2f}, least {min(values):.2f}")
    if options.json:
        document = {"format": "stretto-compare", "version": 1, "op": op, "ranks": options.ranks}
        draft = options.json / f"{op}.json.tmp"
        draft.write_text(json.dumps(document | {"results": rows}, indent=2) + "\n")
        draft.replace(draft.with_suffix(""))


def main() -> None:
    options = parse_options()
    with tempfile.TemporaryDirectory() as temporary, contextlib.ExitStack() as stack:
        jobs = []
        for contender in list(contenders(options)):
            jobs.append(Job(contender, options.ranks, Path(temporary) / contender.name))
            stack.callback(jobs[-1].close)
            jobs[-1].time_batch(options.op[0], options.sizes[0], options.batch_ms / 1e3)
        for op in options.op:
            compare(jobs, options, op)


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"compare.py: {error}")

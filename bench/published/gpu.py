"""The benchmarks of one NVIDIA GPU, and their tables."""

import os
import shutil
from pathlib import Path

from plot import size_name
from runs import Curve, Role

from . import text
from .results import MISSING, Results
from .running import OUTPUT, Benchmark, Setup, printed_by

RANKS = 4
LONG = 64 << 20
MORTON_POINTS = 20_000_000
STEPS = {
    "threads-busy": "Threads",
    "threads-graph": "Threads, in a graph",
    "processes-busy": "Processes",
    "processes-graph": "Processes, in a graph",
}
TORCH_SETTINGS = {
    "torch": ("Default", {}),
    "torch-expandable": (
        "`expandable_segments`",
        {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    ),
    "torch-blocking": ("`STRETTO_ENQUEUE=0`", {"STRETTO_ENQUEUE": "0"}),
}


def machine(setup: Setup) -> dict[str, str]:
    query = ["nvidia-smi", "--id=0", "--query-gpu=name", "--format=csv,noheader"]
    return {
        "gpu": printed_by(*query) if shutil.which(query[0]) else "no NVIDIA GPU",
        "host": f"{os.cpu_count()} host cores",
        "stretto": f"Stretto {setup.release()}",
    }


def mpirun(ranks: int) -> list[str | Path]:
    # A rank that is bound to one core would share it with its own helper thread.
    return ["mpirun", "-n", str(ranks), "--oversubscribe", "--bind-to", "none"]


def benchmarks(setup: Setup) -> list[Benchmark]:
    """The most important first, in case time runs out."""
    bench: list[str | Path] = [
        setup.build / "bench/stretto-bench",
        "--json",
        f"{OUTPUT}/bench.json",
    ]
    launches = {"threads": [*bench, "--threads", str(RANKS)], "processes": mpirun(RANKS) + bench}
    brief = "-b 4K -e 4K --rounds 1 --batch-ms 0"
    steps = setup.flags("-b 4K -e 16M -f 64 --batch-ms 30", brief)
    copy = ["--transport", "hip", "--against", "copy", "--in-place"]
    copy += setup.flags("-b 4K -e 256M -f 256 --rounds 15", brief)
    calls = setup.flags("--rounds 3", "--rounds 1")
    gloo = [*setup.torchrun(RANKS, "against_gloo.py"), "--device", "cuda"]
    gloo += ["--smallest", "26", *calls]
    allocators = [*mpirun(RANKS), setup.build / "bench/gpu-allocators-nvidia", str(LONG)]
    tree = setup.build / "workloads/morton"
    morton = [*mpirun(2), tree / "morton-bench", "gpu", str(MORTON_POINTS)]
    # The program finds its GPU module by a path that is lost if the build is moved.
    libraries = os.pathsep.join(filter(None, [str(tree), os.environ.get("LD_LIBRARY_PATH")]))
    default, *other_settings = (
        Benchmark(name, [*setup.torchrun(RANKS, "gpu_calls.py"), *calls], 60, variables)
        for name, (_, variables) in TORCH_SETTINGS.items()
    )
    return [
        *(
            Benchmark(f"{ranks}-{stream}", [*launch, "--stream", stream, *steps], 25)
            for ranks, launch in launches.items()
            for stream in ["busy", "graph"]
        ),
        default,
        *(Benchmark(f"{ranks}-copy", [*launch, *copy], 25) for ranks, launch in launches.items()),
        Benchmark("allocators", allocators, 30),
        Benchmark("morton", morton, 30, {"LD_LIBRARY_PATH": libraries}),
        Benchmark("torch-gloo", gloo, 45),
        *other_settings,
    ]


def times(results: Results, name: str, role: Role = Role.OURS) -> Curve:
    run = results.runs(name).get("all_reduce")
    return run.fastest(role) if run else {}


def by_size(corner: str, curves: dict[str, Curve]) -> str:
    sizes = sorted({size for curve in curves.values() for size in curve})
    rows = (
        [name, *(curve.get(size, MISSING) for size in sizes)]
        for name, curve in curves.items()
        if curve
    )
    return text.table([corner, *map(size_name, sizes)], rows)


def tensors(results: Results) -> str:
    columns = [results.rows(name, 1) for name in TORCH_SETTINGS]
    labels = dict.fromkeys(label for column in columns for label in column)
    rows = ([text.in_bytes(label), *(column[label][0] for column in columns)] for label in labels)
    return text.table(["Microseconds", *(title for title, _ in TORCH_SETTINGS.values())], rows)


def idle(results: Results) -> str:
    curves = {}
    for ranks in ["threads", "processes"]:
        curves[ranks.capitalize()] = times(results, f"{ranks}-copy")
        curves[f"The copy, beside {ranks}"] = times(results, f"{ranks}-copy", Role.PEER)
    return by_size("Microseconds", curves)


def allocators(results: Results) -> str:
    head = [
        f"{size_name(LONG)}, microseconds",
        "`DeviceBuffer`",
        "`cudaMalloc`",
        "`cudaMallocAsync`",
    ]
    rows = results.rows("allocators", 4)  # the size comes first
    return text.table(head, ([text.literal(op), *row[1:]] for op, row in rows.items()))


def morton(results: Results) -> str:
    rows = results.rows("morton", 4)  # three times, and the rate
    if "uniform" not in rows:
        return text.NOT_MEASURED
    return (
        f"Two processes build the tree of {MORTON_POINTS // 10**6} million uniform points at "
        f"{text.number(rows['uniform'][3])} million points a second."
    )


def blocks(results: Results) -> dict[str, str]:
    return {
        "gpu-steps": by_size(
            "Microseconds", {title: times(results, name) for name, title in STEPS.items()}
        ),
        "gpu-tensors": tensors(results),
        "gpu-gloo": text.against_gloo(results, "torch-gloo"),
        "gpu-idle": idle(results),
        "gpu-allocators": allocators(results),
        "gpu-morton": morton(results),
    }


def headline(results: Results) -> str:
    """Empty unless it was measured."""
    threads, processes = (times(results, f"{ranks}-graph") for ranks in ["threads", "processes"])
    if not (threads and processes):
        return ""
    size = min(threads)
    return (
        f"For {RANKS} ranks on one {text.literal(results.machine['gpu'])}, a short kernel and a "
        f"{size_name(size)} all-reduce in a graph take {text.number(threads[size])} µs "
        f"if the ranks are threads, and {text.number(processes[size])} µs if they are processes."
    )

"""The benchmarks of the CPU, and their tables."""

import json
import os
import sys
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from plot import size_name
from runs import NAMES, Curve, Role, Run

from . import ROOT, text
from .results import MISSING, Results
from .running import OUTPUT, Benchmark, Setup, printed_by

EQUAL_BLOCKS = ["all_reduce", "reduce", "reduce_scatter", "bcast", "scatter", "gather"]
EQUAL_BLOCKS += ["all_gather", "all_to_all"]
SCANS_AND_V_FORMS = ["scan", "exclusive_scan", "scatter_v", "gather_v", "all_gather_v"]
SCANS_AND_V_FORMS += ["all_to_all_v", "reduce_scatter_v"]
OPS = [*EQUAL_BLOCKS, *SCANS_AND_V_FORMS, "ping_pong"]
# compare.py adds these to every other size. The tables leave them out of its name.
ODD_BYTES = 8
MIXED_IN = {
    "MAXLOC": "`Allreduce` with `MPI_MAXLOC`",
    "user-op": "`Allreduce` with a user's operator",
    "strided-Bcast": "`Bcast` of a strided type",
    "Iallreduce": "`Iallreduce`, `Wait`",
    "dup-call-free": "`Comm_dup`, `Allreduce`, `Comm_free`",
}


def machine(setup: Setup) -> dict[str, str]:
    listed = json.loads(printed_by("env", "LC_ALL=C", "lscpu", "--json"))["lscpu"]
    facts = {entry["field"].rstrip(":"): entry["data"] for entry in listed}
    family = f" of family {facts['CPU family']}" if "CPU family" in facts else ""
    virtual = "virtual " if "Hypervisor vendor" in facts else ""
    return {
        "processor": f"{facts.get('Model name')}{family}, {facts['CPU(s)']} {virtual}cores",
        "stretto": f"Stretto {setup.release()}",
        "mpi": f"Open MPI {printed_by('mpirun', '--version').splitlines()[0].split()[-1]}",
    }


def whole_programs(setup: Setup, listing: Path) -> Benchmark:
    command: list[str | Path] = [sys.executable, ROOT / "bench/programs.py", "--build", setup.build]
    command += [*setup.flags("--turns 11", "--turns 1"), "--json", f"{OUTPUT}/programs.json"]
    command += [line for line in listing.read_text().splitlines() if line.strip()]
    return Benchmark("programs", command, 900, folder=listing.parent)


def benchmarks(setup: Setup) -> list[Benchmark]:
    compare: list[str | Path] = [sys.executable, ROOT / "bench/compare.py", "--build", setup.build]
    compare += ["--json", OUTPUT, "--quick", *setup.flags("", "--sizes 64 4104")]
    collectives = [*compare, "--ours", "preload", "stretto", "--op", *OPS]
    collectives += setup.flags("--rounds 9", "--rounds 1 --against openmpi")
    two_cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    crowded = ["taskset", "-c", two_cores, *compare, "--ours", "preload", "--against", "openmpi"]
    crowded += ["--ranks", "8", *setup.flags("--rounds 7 --batch-ms 5", "--rounds 1")]
    gloo = setup.torchrun(2, "against_gloo.py")
    gloo += setup.flags("--smallest 12", "--rounds 1 --smallest 12 --largest 12")
    calls: list[str | Path] = [
        "mpirun",
        "-n",
        "2",
        "--bind-to",
        "core",
        setup.build / "stretto-run",
    ]
    calls += [setup.build / "bench/preload-calls", *list(MIXED_IN)[: 1 if setup.is_brief else None]]
    return [
        *([whole_programs(setup, setup.programs)] if setup.programs else []),
        Benchmark("gloo", gloo, 600),
        Benchmark("collectives", collectives, 1800),
        Benchmark("mixed-in", calls, 120),
        Benchmark("crowded", crowded, 300, {"OMPI_MCA_mpi_yield_when_idle": "1"}),
    ]


def speedup(run: Run, contender: str) -> Curve:
    """Empty if that contender did not run."""
    found = (run.speedup(ours) for ours in run.contenders if ours.name == NAMES[contender])
    return next(found, {})


def mean(curve: Curve) -> float:
    return geometric_mean(curve.values()) if curve else MISSING


def worst(curve: Curve) -> str:
    if not curve:
        return text.number(MISSING)
    size = min(curve, key=curve.__getitem__)
    return f"{text.number(curve[size])} ({size_name(size & ~ODD_BYTES)})"


def programs_of(results: Results) -> list[dict[str, Any]]:
    return list(results.files("programs").get("programs", {}).get("programs", []))


def programs(results: Results) -> str:
    def times_as_fast(ratio: dict[str, float]) -> str:
        interval = text.span([1 / ratio["high"], 1 / ratio["low"]])
        return f"{text.number(1 / ratio['median'])} ({interval})"

    def row(program: dict[str, Any]) -> list[object]:
        whole, within = (median(program["without"][key]) for key in ["whole_s", "collectives_s"])
        return [
            text.literal(program["name"]),
            float(whole),
            f"{within / whole:.0%}",
            times_as_fast(program["collectives_ratio"]),
            times_as_fast(program["whole_ratio"]),
        ]

    head = ["Program", "Seconds on Open MPI", "In collectives", "Those, times as fast"]
    return text.table([*head, "The whole, times as fast"], map(row, programs_of(results)))


def collectives(results: Results) -> str:
    runs = results.runs("collectives")
    curves = [
        (op, speedup(runs[op], "preload"), speedup(runs[op], "stretto")) for op in OPS if op in runs
    ]
    rows = ([op, mean(preload), worst(preload), mean(native)] for op, preload, native in curves)
    return text.table(["Times as fast", "Preloaded", "Its worst size", "C++ API"], rows)


def all_reduce(results: Results) -> str:
    run = results.runs("collectives").get("all_reduce")
    if run is None:
        return text.NOT_MEASURED
    ours, fastest = run.having(Role.OURS)[0].microseconds, run.fastest(Role.PEER)
    sizes = [size for size in [64, 16 << 10, 4 << 20, 64 << 20] if size in ours]
    rows = [
        [name, *(times[size] for size in sizes)]
        for name, times in [("Preloaded", ours), ("Fastest MPI", fastest)]
    ]
    return text.table(["All-reduce, microseconds", *map(size_name, sizes)], rows)


def mixed_in(results: Results) -> str:
    # Eight ratios by length, their mean, and a time.
    rows = results.rows("mixed-in", 10)
    return text.table(
        ["Times as fast as Open MPI", "Mean", "Worst size"],
        (
            [label, rows[key][8], min(rows[key][:8])]
            for key, label in MIXED_IN.items()
            if key in rows
        ),
    )


def crowded(results: Results) -> str:
    run = results.runs("crowded").get("all_reduce")
    if run is None:
        return text.NOT_MEASURED
    curve = speedup(run, "preload")
    return (
        f"With {run.ranks} processes on 2 cores, the preloaded all-reduce is "
        f"{text.number(mean(curve))} times as fast as Open MPI's. "
        f"Its worst size gives {worst(curve)}."
    )


def blocks(results: Results) -> dict[str, str]:
    return {
        "programs": programs(results),
        "gloo": text.against_gloo(results, "gloo"),
        "collectives": collectives(results),
        "all-reduce": all_reduce(results),
        "mixed-in": mixed_in(results),
        "crowded": crowded(results),
    }


def headline(results: Results) -> str:
    gloo = {label: row[2] for label, row in results.rows("gloo", 3).items()}
    step = gloo.pop("DDP step", MISSING)

    def of_programs(ratio: str) -> list[float]:
        return [1 / program[ratio]["median"] for program in programs_of(results)]

    def means(name: str, ops: list[str], contender: str = "preload") -> list[float]:
        return [
            mean(speedup(run, contender)) for op, run in results.runs(name).items() if op in ops
        ]

    fastest = "The fastest of five MPIs at each size"
    rows = [
        ("Whole MPI programs", "Open MPI", of_programs("whole_ratio")),
        ("Their time in collectives", "Open MPI", of_programs("collectives_ratio")),
        ("A PyTorch training step with DDP", "Gloo", [step]),
        ("PyTorch's all-reduce, 4 KiB to 64 MiB", "Gloo", list(gloo.values())),
        ("The chart's collectives, in an MPI program", fastest, means("collectives", EQUAL_BLOCKS)),
        (
            "The same, through the C++ API",
            "The same",
            means("collectives", EQUAL_BLOCKS, "stretto"),
        ),
        (
            "Scans and `v` forms, in an MPI program",
            "The same",
            means("collectives", SCANS_AND_V_FORMS),
        ),
        ("`MPI_Allreduce`, 8 processes on 2 cores", "Open MPI", means("crowded", OPS)),
    ]
    cells = [(work, rival, text.span(values)) for work, rival, values in rows]
    measured = [row for row in cells if row[2] != text.number(MISSING)]
    processor = text.literal(results.machine.get("processor", "CPU"))
    table = text.table(["Work", "Against", "Times as fast"], measured)
    return (
        f"On 2 processes ({processor}). A range spans the programs, sizes or operations.\n\n{table}"
    )

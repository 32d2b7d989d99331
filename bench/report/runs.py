"""Reads the files of stretto-bench and compare.py into one shape."""

import json
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path

from cluster import Cluster, read_cluster
from fields import Fields, InputError

# Values by size in bytes.
Curve = dict[int, float]

LARGEST_FILE_MIB = 16
# A table has a cell for each size and contender, however few times the file holds.
MOST_CONTENDERS = 64
MOST_RUNS = 64
VERSIONS = {"stretto-bench": 1, "stretto-compare": 1, "stretto-survey": 1}
# The first of these that a file has stands for it in the headline.
OURS = ["preload", "stretto", "allocated"]
NAMES = {
    "stretto": "Stretto",
    "preload": "Stretto preloaded",
    "allocated": "Stretto, allocated buffers",
    "floor": "Floor",
    "openmpi": "Open MPI",
    "openmpi5": "Open MPI 5",
    "ucc": "UCC",
    "mpich": "MPICH",
    "impi": "Intel MPI",
}
RIVALS = {"mpi": "MPI", "plain": "Plain threads", "copy": "Device copy", "host": "Host buffers"}


class Role(Enum):
    OURS = auto()
    PEER = auto()
    FLOOR = auto()


@dataclass
class Contender:
    name: str
    role: Role
    microseconds: Curve = field(default_factory=dict)
    notes: dict[int, str] = field(default_factory=dict)


@dataclass
class Run:
    """One operation of a file. Its contenders took turns, so their times can be compared."""

    path: Path
    op: str
    ranks: int
    dtype: str
    transport: str | None  # compare.py does not choose one
    contenders: list[Contender]
    cluster: Cluster | None = None  # of a survey
    limited_by: str | None = None  # what kept a survey from longer sizes

    def having(self, role: Role) -> list[Contender]:
        return [contender for contender in self.contenders if contender.role == role]

    def fastest(self, role: Role) -> Curve:
        best: Curve = {}
        for contender in self.having(role):
            for size, time in contender.microseconds.items():
                best[size] = min(time, best.get(size, time))
        return best

    def speedup(self, contender: Contender) -> Curve:
        return ratio(self.fastest(Role.PEER), contender.microseconds)

    def over_floor(self, contender: Contender) -> Curve:
        return ratio(contender.microseconds, self.fastest(Role.FLOOR))


def ratio(above: Curve, below: Curve) -> Curve:
    return {size: value / below[size] for size, value in above.items() if size in below}


def rows_by_size(document: Fields) -> dict[int, Fields]:
    rows = {}
    for row in document.some_objects("results"):
        size = row.count("bytes", 0)
        if size in rows:
            raise row.refuse("bytes", "a size that no earlier result has")
        rows[size] = row
    return dict(sorted(rows.items()))


def bench_contenders(document: Fields) -> list[Contender]:
    transport = document.get("transport", str)
    words = [f"Stretto on {transport}"]
    words += [
        flag.replace("_", " ") for flag in ("in_place", "allocated") if document.get(flag, bool)
    ]
    words += [
        f"{document.get(key, str)} {key}"
        for key in ("memory", "stream", "order")
        if key in document.values
    ]
    ours = Contender(", ".join(words), Role.OURS)
    rows = rows_by_size(document)
    for size, row in rows.items():
        ours.microseconds[size] = row.time("median_us")
        ours.notes[size] = row.get("algorithm", str)
        if "p99_us" in row.values:
            ours.notes[size] += f", p99 {row.time('p99_us'):,.2f}"
    times = {
        size: row.time("against_us") for size, row in rows.items() if "against_us" in row.values
    }
    if not times:
        return [ours]
    against = document.get("against", str)
    return [ours, Contender(f"{RIVALS.get(against, against)} beside {transport}", Role.PEER, times)]


def compare_contenders(document: Fields) -> list[Contender]:
    curves: dict[str, Curve] = {}
    for size, row in rows_by_size(document).items():
        medians = Fields(row.require("median_us"), f"{row.prefix}median_us")
        if not medians.values:
            raise row.refuse("median_us", "the time of at least one contender")
        for key in medians.values:
            curves.setdefault(key, {})[size] = medians.time(key)
    if len(curves) > MOST_CONTENDERS:
        raise InputError(f"it has {len(curves)} contenders, and the limit is {MOST_CONTENDERS}")
    roles = dict.fromkeys(OURS, Role.OURS)
    roles |= {key: Role.PEER for key in curves if key not in (*OURS, "floor")}
    roles["floor"] = Role.FLOOR
    return [
        Contender(NAMES.get(key, key), role, curves[key])
        for key, role in roles.items()
        if key in curves
    ]


def format_of(document: Fields, *accepted: str) -> str:
    kind: str = document.get("format", str)
    if kind not in accepted:
        raise document.refuse("format", " or ".join(accepted))
    version = document.count("version", 1)
    if version > VERSIONS[kind]:
        raise InputError(f"version {version} of {kind} needs a newer stretto-report")
    return kind


def run_of(path: Path, document: Fields) -> Run:
    kind = format_of(document, "stretto-bench", "stretto-compare")
    op, ranks = document.get("op", str), document.count("ranks", 1)
    if kind == "stretto-compare":
        return Run(path, op, ranks, "f32", None, compare_contenders(document))
    dtype, transport = document.get("dtype", str), document.get("transport", str)
    run = Run(path, op, ranks, dtype, transport, bench_contenders(document))
    if "limited_by" in document.values:
        run.limited_by = document.get("limited_by", str)
    return run


def parse(path: Path) -> list[Run]:
    with path.open("rb") as file:  # it may be a pipe, which has no size
        text = file.read((LARGEST_FILE_MIB << 20) + 1)
    if len(text) > LARGEST_FILE_MIB << 20:
        raise InputError(f"it is longer than {LARGEST_FILE_MIB} MiB, the limit for a result file")
    try:
        document = Fields(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON: {error}") from error
    if format_of(document, *VERSIONS) != "stretto-survey":
        return [run_of(path, document)]
    if len(document.get("runs", list)) > MOST_RUNS:
        raise document.refuse("runs", f"a list of at most {MOST_RUNS}")
    cluster = read_cluster(document)
    return [replace(run_of(path, run), cluster=cluster) for run in document.some_objects("runs")]


def read(path: Path) -> list[Run]:
    try:
        return parse(path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error

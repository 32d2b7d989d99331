"""Chooses the lines of each plot."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from plot import COLOURS, TIMES, Line, Plot
from runs import NAMES, Contender, Curve, Role, Run, ratio

# A look is a colour and a marker. These keep theirs whichever files are given.
CONTENDERS = {
    NAMES["stretto"]: 0,
    NAMES["preload"]: 1,
    NAMES["allocated"]: 2,
    NAMES["openmpi"]: 3,
    NAMES["openmpi5"]: 4,
    NAMES["mpich"]: 5,
    NAMES["impi"]: 6,
    NAMES["ucc"]: 7,
    NAMES["floor"]: 10,
    "Stretto on shm": 8,
    "Stretto on threads": 9,
    "Stretto on ucx": 15,
    "Stretto on mpi": 16,
    "Stretto on hip": 17,
    "Stretto on cclo": 18,
    "Stretto on simulator": 21,
}
SHORT_NAMES = {
    NAMES["stretto"]: "native API",
    NAMES["preload"]: "preloaded",
    NAMES["allocated"]: "allocated buffers",
}


def looks_of(names: list[str]) -> dict[str, int]:
    """Other names take the least used colours."""
    looks = {name: CONTENDERS[name] for name in names if name in CONTENDERS}
    uses = Counter(look % len(COLOURS) for look in looks.values())
    for name in names:
        if name not in looks:
            colour = min(range(len(COLOURS)), key=uses.__getitem__)
            looks[name] = colour + len(COLOURS) * (2 + uses[colour])
            uses[colour] += 1
    return looks


def told_apart(lines: list[tuple[Run, Line]]) -> list[Line]:
    """Lines with one label gain their file's name, and lines with one look gain dashes."""
    labels = Counter(line.label for _, line in lines)
    names = Counter((line.label, run.path.name) for run, line in lines)
    seen: Counter[int] = Counter()
    result = []
    for run, line in lines:
        file = run.path.name if names[line.label, run.path.name] == 1 else run.path
        label = line.label if labels[line.label] == 1 else f"{line.label} ({file})"
        result.append(replace(line, label=label, repeat=seen[line.look]))
        seen[line.look] += 1
    return result


def ranks_name(run: Run) -> str:
    return f"{run.ranks:,} rank{'' if run.ranks == 1 else 's'}"


def groups(runs: list[Run]) -> list[list[Run]]:
    grouped: dict[tuple[str, int, str], list[Run]] = {}
    for run in runs:
        grouped.setdefault((run.op, run.ranks, run.dtype), []).append(run)
    return [grouped[key] for key in sorted(grouped)]


def group_plots(runs: list[Run], looks: dict[str, int]) -> list[Plot]:
    """The first is the latency, which has every line."""
    entries = [(run, contender) for run in runs for contender in run.contenders]
    lines = told_apart(
        [
            (run, Line(c.name, c.microseconds, looks[c.name], c.role, notes=c.notes))
            for run, c in entries
        ]
    )

    def derived(
        title: str, unit: str, curve: Callable[[Run, Contender], Curve], *roles: Role
    ) -> Plot:
        chosen = [
            replace(line, values=values, notes={})
            for (run, contender), line in zip(entries, lines, strict=True)
            if line.role in roles and (values := curve(run, contender))
        ]
        return Plot(title, unit, chosen)

    def bandwidth(run: Run, contender: Contender) -> Curve:
        times = contender.microseconds if run.op != "barrier" else {}
        return {size: size / time / 1e3 for size, time in times.items() if size}

    plots = [
        Plot("Latency, µs", "µs", lines),
        derived("Bandwidth, GB/s", "GB/s", bandwidth, *Role),
        derived("Speed over the fastest peer", TIMES, Run.speedup, Role.OURS),
        derived("Time over the floor", TIMES, Run.over_floor, Role.OURS),
    ]
    transports = [
        line
        for (run, _), line in zip(entries, lines, strict=True)
        if run.transport is not None and line.role == Role.OURS
    ]
    if transports:
        base, *others = transports
        relative = [
            replace(line, values=ratio(base.values, line.values), notes={}) for line in others
        ]
        plots.append(
            Plot(f"Speed over {base.label}", TIMES, [line for line in relative if line.values])
        )
    return [plot for plot in plots if plot.lines]


def headline_runs(runs: list[Run]) -> list[Run]:
    """Those of compare.py, or failing that those of stretto-bench --against."""
    rivalled = [
        run
        for run in runs
        if run.op != "barrier" and any(map(run.speedup, run.having(Role.OURS)[:1]))
    ]
    return [run for run in rivalled if run.transport is None] or rivalled


def headline(runs: list[Run]) -> tuple[Plot, str]:
    """Returns the plot and its caption. What the runs share is in the caption, not the labels."""
    traits = [[run.having(Role.OURS)[0].name, ranks_name(run), run.dtype] for run in runs]
    columns = [Counter(column).most_common(1)[0] for column in zip(*traits, strict=True)]
    usual = [trait for trait, count in columns if 2 * count > len(runs)]
    peers = dict.fromkeys(peer.name for run in runs for peer in run.having(Role.PEER))
    lines = []
    for run, own in zip(runs, traits, strict=True):
        words = [SHORT_NAMES.get(word, word) for word in own if word not in usual]
        if len(run.having(Role.PEER)) < len(peers):
            words.append(f"against {', '.join(peer.name for peer in run.having(Role.PEER))}")
        speedup = run.speedup(run.having(Role.OURS)[0])
        lines.append((run, Line(", ".join([run.op, *words]), speedup, look=0)))
    caption = "; ".join(filter(None, [", ".join(usual), f"against {', '.join(peers)}"]))
    return Plot(
        "Times as fast as the fastest rival at each size", TIMES, told_apart(lines)
    ), caption

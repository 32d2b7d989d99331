"""Lays out the HTML report and the standalone headline."""

from pathlib import Path
from statistics import geometric_mean

import bars
import lines
from cluster import Cluster
from fields import InputError
from plot import STYLE, TIMES, Line, Plot, escape, number, size_name, sizes_of
from runs import Role, Run

PAGE_STYLE = """
:root{color-scheme:light dark}
body{font:15px/1.5 system-ui,sans-serif;color:var(--ink);background:var(--paper);
max-width:1320px;margin:0 auto;padding:8px 16px 48px;overflow-wrap:anywhere}
h1{font-size:26px}
h2{margin:40px 0 8px;padding-top:16px;border-top:1px solid var(--rule)}
a{color:inherit}
p,summary,small{color:var(--faint)}
p{margin:4px 0 12px;max-width:90ch}
nav,.legend{display:flex;flex-wrap:wrap;gap:2px 20px;margin:12px 0;padding:0;list-style:none}
.key{display:flex;align-items:center;gap:6px}
.key svg{flex:none}
.plots{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(100%,380px),1fr));gap:20px}
section>svg{max-width:100%;height:auto}
.paper{fill:var(--paper)}
.ink{fill:var(--ink)}
figure{margin:0;min-width:0}
figcaption{font-weight:600}
figure>svg{width:100%;display:block}
summary{cursor:pointer;font-size:13px;padding:2px 0}
.table{overflow-x:auto;max-width:100%;scrollbar-color:var(--faint) var(--paper)}
table{border-collapse:collapse;font-size:13px;font-variant-numeric:tabular-nums}
th,td{padding:3px 8px;text-align:right;border-bottom:1px solid var(--rule);overflow-wrap:normal}
th{vertical-align:bottom}
td{white-space:nowrap}
tr>:first-child{text-align:left;position:sticky;left:0;background:var(--paper)}
:not(details)>.table td:first-child{white-space:normal}
td small{display:block}
"""
METHOD = (
    "Times are medians, and bandwidth is the size over the time. Speed over peers is that over the "
    "fastest one at each size, and time over the floor is the distance from the barest exchange: "
    "both use times from one file. Means are geometric. Point at a plot to read its values."
)


def table(rows: list[list[str]]) -> str:
    """The cells are HTML, and the first row is the head."""
    head = "".join(f"<th>{cell}</th>" for cell in rows[0])
    body = "\n".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows[1:])
    return f'<div class="table"><table><tr>{head}</tr>\n{body}</table></div>'


def times(value: float) -> str:
    return number(value) + TIMES


def key(line: Line) -> str:
    swatch = f'<svg width="32" height="10" aria-hidden="true">{line.swatch(2, 5)}</svg>'
    return f'<span class="key">{swatch}{escape(line.label)}</span>'


def cell(line: Line, size: int) -> str:
    note = f"<small>{escape(line.notes[size])}</small>" if size in line.notes else ""
    return number(line.values[size]) + note if size in line.values else ""


def numbers(plot: Plot) -> str:
    sizes = sizes_of(plot.lines)
    rows = [["Size", *(escape(line.label) for line in plot.lines)]]
    rows += [[size_name(size), *(cell(line, size) for line in plot.lines)] for size in sizes]
    if plot.unit == TIMES:
        rows.append(["Mean", *(number(line.mean()) for line in plot.lines)])
    state = ' open=""' if len(sizes) == 1 else ""
    return (
        f"<details{state}><summary>Table: {escape(plot.title)}</summary>{table(rows)}</details>\n"
    )


def figure(plot: Plot) -> str:
    width, height = 400, 320
    return (
        f"<figure><figcaption>{escape(plot.title)}</figcaption>\n"
        f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{escape(plot.title)}">'
        f"{plot.draw(width, height)}</svg></figure>\n"
    )


def overview(runs: list[Run]) -> str:
    if not runs:
        return ""
    plot, caption = lines.headline(runs)
    return f"<section><h2>Overview</h2>{bars.chart(plot, caption)}{numbers(plot)}</section>"


def machines(path: Path, cluster: Cluster) -> str:
    rows = [["Hosts", "Ranks on each", "Processor", "Packages", "NUMA nodes", "Cores"]]
    rows[0] += ["Hardware threads", "Caches", "Memory"]
    placements = []
    for hosts in cluster.kinds():
        host, hardware = hosts[0], hosts[0].hardware
        name = host.name + (f" and {len(hosts) - 1:,} like it" if len(hosts) > 1 else "")
        caches = (
            f"{count} L{level} of {size_name(size)}" for level, size, count in hardware.caches
        )
        cells = [name, len(host.ranks), hardware.processor, hardware.packages, hardware.numa_nodes]
        cells += [hardware.cores, hardware.hardware_threads, ", ".join(caches)]
        rows.append([escape(cell) for cell in [*cells, f"{hardware.memory_gib:,} GiB"]])
        bindings = [["Rank", "Hardware threads", "NUMA nodes"]]
        bindings += [[str(rank), *map(escape, binding)] for rank, binding in host.ranks.items()]
        placements.append(
            f"<details><summary>Table: Where the ranks of {escape(host.name)} may run</summary>"
            f"{table(bindings)}</details>"
        )
    return (
        f"<section><h2>The hosts of {escape(path)}</h2><p>Stretto {escape(cluster.stretto)}, "
        f"beside {escape(cluster.mpi)}</p>{table(rows)}{''.join(placements)}</section>\n"
    )


def limits(runs: list[Run]) -> str:
    return "".join(
        f"<p>{escape(run.path)} leaves out longer sizes for lack of {escape(run.limited_by)}.</p>"
        for run in runs
        if run.limited_by
    )


def summary(runs: list[Run]) -> str:
    rows = [["Contender", "Over peers", "Least", "Over floor", "File"]]
    for run in runs:
        for ours in run.having(Role.OURS):
            speedup, distance = run.speedup(ours).values(), run.over_floor(ours).values()
            rows.append(
                [
                    escape(ours.name),
                    times(geometric_mean(speedup)) if speedup else "",
                    times(min(speedup)) if speedup else "",
                    times(geometric_mean(distance)) if distance else "",
                    f"<code>{escape(run.path)}</code>",
                ]
            )
    filled = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return table([list(row) for row in zip(*filled, strict=True)]) if filled else ""


def report(runs: list[Run]) -> str:
    names = [contender.name for run in runs for contender in run.contenders]
    looks = lines.looks_of(names)
    clusters = {run.path: run.cluster for run in runs if run.cluster}
    links, sections = [], []
    for index, group in enumerate(lines.groups(runs)):
        title = escape(f"{group[0].op}, {lines.ranks_name(group[0])}, {group[0].dtype}")
        plots = lines.group_plots(group, looks)
        links.append(f'<a href="#group{index}">{title}</a>')
        sections.append(
            f'<section id="group{index}"><h2>{title}</h2>{summary(group)}{limits(group)}\n'
            f'<ul class="legend">{"".join(f"<li>{key(line)}</li>" for line in plots[0].lines)}</ul>'
            f'<div class="plots">{"".join(map(figure, plots))}</div>'
            f"{''.join(map(numbers, plots))}</section>\n"
        )
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8"/>'
        '<meta name="viewport" content="width=device-width,initial-scale=1"/>'
        f"<title>Stretto benchmarks</title><style>{STYLE}{PAGE_STYLE}</style></head>\n"
        f"<body><h1>Stretto benchmarks</h1><p>{METHOD}</p><nav>{''.join(links)}</nav>\n"
        f"{''.join(map(machines, clusters, clusters.values()))}"
        f"{overview(lines.headline_runs(runs))}\n{''.join(sections)}</body></html>\n"
    )


def headline(runs: list[Run]) -> str:
    chosen = lines.headline_runs(runs)
    if not chosen:
        raise InputError(
            "--headline needs a file that times Stretto beside a peer, from compare.py or "
            "stretto-bench --against, of an operation other than barrier"
        )
    return bars.chart(*lines.headline(chosen))

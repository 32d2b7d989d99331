"""Lays out the HTML report and the standalone headline."""

from statistics import geometric_mean

import figures
from plot import STYLE, TIMES, Line, Plot, escape, number, size_name, sizes_of
from runs import InputError, Role, Run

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
.overview{display:flex;flex-wrap:wrap;gap:12px 32px;align-items:start}
.overview figure{flex:1 1 380px;max-width:580px}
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


def mean(line: Line) -> float:
    return geometric_mean(line.values.values())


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
        rows.append(["Mean", *(number(mean(line)) for line in plot.lines)])
    state = ' open=""' if len(sizes) == 1 else ""
    return (
        f"<details{state}><summary>Table: {escape(plot.title)}</summary>{table(rows)}</details>\n"
    )


def figure(plot: Plot, width: int = 400, height: int = 320) -> str:
    return (
        f"<figure><figcaption>{escape(plot.title)}</figcaption>\n"
        f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{escape(plot.title)}">'
        f"{plot.draw(width, height)}</svg></figure>\n"
    )


def overview(runs: list[Run]) -> str:
    if not runs:
        return ""
    plot, caption = figures.headline(runs)
    rows = [["Operation", "Mean", "Least", "At"]]
    for line in sorted(plot.lines, key=mean, reverse=True):
        size = min(line.values, key=line.values.__getitem__)
        rows.append([key(line), times(mean(line)), times(line.values[size]), size_name(size)])
    return (
        f"<section><h2>Overview</h2><p>{escape(caption)}</p>"
        f'<div class="overview">{figure(plot, 460, 320)}{table(rows)}</div>'
        f"{numbers(plot)}</section>"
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
    looks = figures.looks_of(figures.CONTENDERS, names)
    links, sections = [], []
    for index, group in enumerate(figures.groups(runs)):
        title = escape(f"{group[0].op}, {figures.ranks_name(group[0])}, {group[0].dtype}")
        plots = figures.group_plots(group, looks)
        links.append(f'<a href="#group{index}">{title}</a>')
        sections.append(
            f'<section id="group{index}"><h2>{title}</h2>{summary(group)}\n'
            f'<ul class="legend">{"".join(f"<li>{key(line)}</li>" for line in plots[0].lines)}</ul>'
            f'<div class="plots">{"".join(map(figure, plots))}</div>'
            f"{''.join(map(numbers, plots))}</section>\n"
        )
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8"/>'
        '<meta name="viewport" content="width=device-width,initial-scale=1"/>'
        f"<title>Stretto benchmarks</title><style>{STYLE}{PAGE_STYLE}</style></head>\n"
        f"<body><h1>Stretto benchmarks</h1><p>{METHOD}</p><nav>{''.join(links)}</nav>\n"
        f"{overview(figures.headline_runs(runs))}\n{''.join(sections)}</body></html>\n"
    )


def headline(runs: list[Run]) -> str:
    """It brings its own background, since a viewer's theme may differ from the page's."""
    chosen = figures.headline_runs(runs)
    if not chosen:
        raise InputError(
            "--headline needs a file that times Stretto beside a peer, from compare.py or "
            "stretto-bench --against, of an operation other than barrier"
        )
    plot, caption = figures.headline(chosen)
    top, plot_width, row_height = 62, 600, 26
    # Text cannot be measured here, so it is given a generous width for each letter.
    legend_width = max(150, 100 + 8 * max(len(line.label) for line in plot.lines))
    width = max(plot_width + legend_width, 40 + 7 * len(caption))
    height = top + max(340, 40 + row_height * len(plot.lines))
    legend = [f'<text x="{width - 20}" y="{top + 14}" text-anchor="end">Geometric mean</text>']
    for index, line in enumerate(sorted(plot.lines, key=mean, reverse=True)):
        y = top + 36 + row_height * index
        legend.append(
            f'{line.swatch(plot_width, y)}<text class="name" x="{plot_width + 36}" y="{y + 5}">'
            f'{escape(line.label)}</text><text class="name strong" x="{width - 20}" y="{y + 5}" '
            f'text-anchor="end">{times(mean(line))}</text>\n'
        )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height + 8}" '
        f'viewBox="0 0 {width} {height + 8}" role="img" aria-label="{plot.title}">\n'
        f"<style>{STYLE}.name{{fill:var(--ink);font-size:14px}}.strong{{font-weight:600}}</style>\n"
        '<rect width="100%" height="100%" rx="6" style="fill:var(--paper)"/>\n'
        f'<text class="name strong" x="20" y="30" style="font-size:18px">{plot.title}</text>\n'
        f'<text x="20" y="50">{escape(caption)}</text>\n'
        f'<g transform="translate(0 {top})">{plot.draw(plot_width, height - top)}</g>\n'
        f"{''.join(legend)}</svg>\n"
    )

"""Draws a bar for each line's mean, as SVG.

Colours are plain attributes, and the chart brings its own background, so that it looks the same in
any viewer and on any page. Only the report's style sheet recolours it.
"""

from plot import TIMES, Line, Plot, escape, rounded, size_name, sizes_of

PAPER, INK, FAINT = "#ffffff", "#1f2328", "#59636e"
BASE, GAIN = "#afb8c1", "#0072b2"
MARGIN, TOP, ROW, BAR, LONGEST_BAR = 20, 92, 28, 18, 380
# Text cannot be measured here, so it is given a generous width for each letter.
LETTER = 8


def text(x: float, y: float, words: str, attributes: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(words)}</text>'


def rectangle(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{BAR}" fill="{colour}"/>'


def chart(plot: Plot, caption: str) -> str:
    """The part of a bar up to the rival's speed is grey, so that the gain stands out."""
    left = MARGIN + 12 + LETTER * max(len(line.label) for line in plot.lines)
    unit = LONGEST_BAR / max(1, *(line.mean() for line in plot.lines))
    width = max(left + LONGEST_BAR + 210, 2 * MARGIN + 7 * len(caption))
    bottom = TOP + ROW * len(plot.lines)
    ink, faint = f'class="ink" fill="{INK}"', f'fill="{FAINT}" font-size="13"'

    def row(index: int, line: Line) -> str:
        y, mean = TOP + ROW * index, line.mean()
        least, most = min(line.values.values()), max(line.values.values())
        parts = [
            text(left - 10, y + 14, line.label, f'{ink} text-anchor="end"'),
            rectangle(left, y, unit * min(mean, 1), BASE),
            rectangle(left + unit, y, unit * max(mean - 1, 0), GAIN),
            text(
                left + unit * max(mean, 1) + 8,
                y + 14,
                rounded(mean) + TIMES,
                f'{ink} font-weight="bold"',
            ),
            text(
                width - MARGIN,
                y + 14,
                f"{rounded(least)} to {rounded(most)}",
                f'{faint} text-anchor="end"',
            ),
        ]
        return f"<g>{''.join(parts)}</g>"

    sizes = sizes_of(plot.lines)
    first, last = size_name(sizes[0]), size_name(sizes[-1])
    ranked = sorted(plot.lines, key=Line.mean, reverse=True)
    parts = [
        f'<rect class="paper" width="100%" height="100%" rx="6" fill="{PAPER}"/>',
        text(MARGIN, 32, plot.title, f'{ink} font-size="19" font-weight="bold"'),
        text(MARGIN, 54, caption, faint),
        text(left + unit, TOP - 12, f"the rival: 1{TIMES}", f'{faint} text-anchor="middle"'),
        text(width - MARGIN, TOP - 12, "worst to best size", f'{faint} text-anchor="end"'),
        *(row(index, line) for index, line in enumerate(ranked)),
        f'<path d="M{left + unit:.1f} {TOP - 6}V{bottom - 4}" stroke="{FAINT}"/>',
        text(MARGIN, bottom + 16, f"Geometric means over sizes of {first} to {last}", faint),
    ]
    height, body = bottom + 32, "\n".join(parts)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img" aria-label="{escape(plot.title)}" '
        f'font-family="Helvetica, Arial, sans-serif" font-size="14">\n{body}\n</svg>\n'
    )

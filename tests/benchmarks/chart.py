"""Draws how many times faster than each peer Flask-Jobs is, as an SVG bar chart."""

import math
from html import escape
from typing import NamedTuple

from tests.benchmarks.table import TIMES

_WIDTH, _LEFT, _RIGHT, _TOP, _STEP = 760, 400, 700, 56, 26

# It brings its own background, since a page's theme need not be the one that the browser prefers.
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-size: 15px; font-weight: 600 } .quiet { fill: #59636e }
.card { fill: #fff } line { stroke: #d1d9e0 } .even { stroke: #59636e }
.ahead { fill: #2f81f7 } .behind { fill: #d9822b }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .quiet { fill: #9198a1 }
  .card { fill: #0d1117 } line { stroke: #30363d } .even { stroke: #9198a1 }
}
"""


class Bar(NamedTuple):
    label: str
    peer: str
    factor: float


def bars_of(results):
    """A time is turned upside down, so that longer is better in every bar."""
    return [
        Bar(
            row.chart_label, row.other.case, row.outcome(samples) ** (-1 if row.unit == "ms" else 1)
        )
        for measure, samples in results
        for row in measure.rows
        if row.chart_label
    ]


def draw(bars):
    powers = [math.log2(bar.factor) for bar in bars]
    lowest, highest = math.floor(min(0, *powers)), math.ceil(max(1, *powers))
    bottom = _TOP + _STEP * len(bars)

    def x_of(power):
        return round(_LEFT + (_RIGHT - _LEFT) * (power - lowest) / (highest - lowest), 1)

    title = "Speed of Flask-Jobs as a multiple of each peer's"
    shapes = [
        f"<title>{title}</title><style>{_STYLE}</style>",
        '<rect class="card" width="100%" height="100%" rx="8"/>',
        f'<text class="title" x="20" y="32">{title}</text>',
    ]
    for power in range(lowest, highest + 1):
        if power % math.ceil((highest - lowest) / 7) == 0:
            x, kind = x_of(power), "grid" if power else "even"
            tick = f"{2**power}{TIMES}" if power >= 0 else f"1/{2**-power}"
            shapes += [
                f'<line class="{kind}" x1="{x}" x2="{x}" y1="{_TOP - 4}" y2="{bottom + 2}"/>',
                f'<text class="quiet" x="{x}" y="{bottom + 20}" text-anchor="middle">{tick}</text>',
            ]
    for place, (bar, power) in enumerate(zip(bars, powers, strict=True)):
        y = _TOP + _STEP * place
        start, end = sorted((x_of(0), x_of(power)))
        kind = "ahead" if power >= 0 else "behind"
        factor = f"{bar.factor:.{2 if bar.factor < 10 else 0}f}{TIMES}"
        shapes += [
            f'<text x="20" y="{y + 17}">{escape(bar.label)}</text>',
            f'<text class="quiet" x="{_LEFT - 14}" y="{y + 17}" text-anchor="end">'
            f"{escape(bar.peer)}</text>",
            f'<rect class="{kind}" x="{start}" y="{y + 5}" width="{end - start:.1f}" height="15"/>',
            f'<text x="{end + 6:.1f}" y="{y + 17}">{factor}</text>',
        ]
    size = f'width="{_WIDTH}" height="{bottom + 36}" viewBox="0 0 {_WIDTH} {bottom + 36}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img">'
    return "\n".join([opening, *shapes, "</svg>\n"])

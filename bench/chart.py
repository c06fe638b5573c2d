"""The chart: a pair of bars for each job. Its colours read on white and on near-black alike."""

from collections.abc import Sequence
from xml.sax.saxutils import escape

from bench.configs import OURS
from bench.results import Ratio

_TEXT, _OUR_BAR, _PEER_BAR = "#737c87", "#2f7de1", "#9aa3ad"
_WIDTH, _TOP, _ROW = 850, 40, 56
_BARS_LEFT, _LONGEST_BAR, _BAR_HEIGHT = 305, 365, 17


def draw(ratios: Sequence[Ratio]) -> str:
    fastest = max(max(ratio.rate, ratio.baseline_rate) for ratio in ratios)
    shapes = [_text(_BARS_LEFT, 20, "Million rows a second; longer is better")]
    for index, ratio in enumerate(ratios):
        top = _TOP + index * _ROW
        shapes.append(_text(_BARS_LEFT - 14, top + 13, ratio.label, 'text-anchor="end" font-weight="600"'))
        speed = f"{ratio.value:.2f}× the peer's speed"
        shapes.append(_text(_BARS_LEFT - 14, top + 33, speed, 'text-anchor="end"'))
        bars = [(OURS, ratio.rate, _OUR_BAR), (ratio.baseline, ratio.baseline_rate, _PEER_BAR)]
        for position, (name, rate, colour) in enumerate(bars):
            y, length = top + position * (_BAR_HEIGHT + 3), round(_LONGEST_BAR * rate / fastest)
            size = f'width="{length}" height="{_BAR_HEIGHT}"'
            shapes.append(f'<rect x="{_BARS_LEFT}" y="{y}" {size} rx="2" fill="{colour}"/>')
            shapes.append(_text(_BARS_LEFT + length + 8, y + 13, f"{rate / 1e6:.2f} {name}"))
    height = _TOP + len(ratios) * _ROW - 10
    summary = "; ".join(f"{each.label}: {each.value:.2f} times {each.baseline}" for each in ratios)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{_WIDTH}" height="{height}" '
            f'viewBox="0 0 {_WIDTH} {height}" font-family="Helvetica, Arial, sans-serif" font-size="14" '
            f'fill="{_TEXT}">',
            f"<title>{escape(summary)}</title>",
            *shapes,
            "</svg>\n",
        ]
    )


def _text(x: int, y: int, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(text)}</text>'

"""A learning curve as SVG, which needs no plotting library."""

import math

import numpy as np

from pycrust.selection.arrays import Doubles, Ints

_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 616, 68, 348
_PICKS, _RANDOM, _INK, _GRID = "#0b62c4", "#c2650a", "#39414d", "#e1e5eb"


def draw(sizes: Ints, accuracy: Doubles, random: Doubles, suggested: int, tested: int) -> str:
    """Both accuracies over a logarithmic axis of k."""
    low, high = min(accuracy.min(), random.min()), max(accuracy.max(), random.max())
    step = next(step for step in (1, 2, 5, 10, 20) if 100 * (high - low) <= 6 * step)
    top = max(math.ceil(100 * high / step), 1) * step
    bottom = min(math.floor(100 * low / step) * step, top - step)

    def x(k: int) -> float:
        return float(np.interp(math.log(k), np.log(sizes[[0, -1]]), [_LEFT + 12, _RIGHT - 12]))

    def y(share: float) -> float:
        return float(np.interp(100 * share, [bottom, top], [_BOTTOM, _TOP]))

    parts = []
    for percent in range(bottom, top + 1, step):
        level = y(percent / 100)
        parts.append(_line([(_LEFT, level), (_RIGHT, level)], _GRID))
        parts.append(_text(_LEFT - 8, level + 4, f"{percent}%", "end"))
    free = math.inf  # labels go from the right, wherever there is room
    for k in sizes[::-1].tolist():
        if x(k) + 4 * len(label := f"{k:,}") < free:
            parts.append(_line([(x(k), _BOTTOM), (x(k), _BOTTOM + 5)], _INK))
            parts.append(_text(x(k), _BOTTOM + 20, label, "middle"))
            free = x(k) - 4 * len(label) - 10

    dashed, bold, whole = 'stroke-dasharray="5 4"', 'stroke-width="2.5"', y(accuracy[-1])
    parts.append(_line([(_LEFT, whole), (_RIGHT, whole)], _INK, dashed))
    for values, colour in (random, _RANDOM), (accuracy, _PICKS):
        points = list(zip(map(x, sizes), map(y, values), strict=True))
        parts.append(_line(points, colour, bold))
        parts += [_dot(*point, 3, f'fill="{colour}"') for point in points]
    across, up = x(suggested), y(accuracy[sizes == suggested][0])
    parts.append(_line([(across, up + 7), (across, _BOTTOM)], _PICKS, dashed))
    parts.append(_dot(across, up, 7, f'fill="none" stroke="{_PICKS}" stroke-width="2"'))

    legend = [("select", _PICKS, bold), ("random", _RANDOM, bold), ("all the data", _INK, dashed)]
    for left, (name, colour, style) in zip(range(_LEFT, _RIGHT, 100), legend, strict=False):
        parts.append(_line([(left, 48), (left + 24, 48)], colour, style))
        parts.append(_text(left + 30, 52, name))
    title = f"k = {suggested:,} comes within a point of all {sizes[-1]:,} samples"
    measure = f"Accuracy on {tested:,} held-out samples"
    body = "\n".join(parts)
    return f"""<svg xmlns="http://www.w3.org/2000/svg" width="640" height="400"
 viewBox="0 0 640 400" role="img" font-family="sans-serif" font-size="12" fill="{_INK}">
<title>{title}</title>
<rect width="640" height="400" fill="white"/>
<text x="{_LEFT}" y="26" font-size="16" font-weight="bold">{title}</text>
<text transform="translate(18 {(_TOP + _BOTTOM) // 2}) rotate(-90)"
 text-anchor="middle">{measure}</text>
{_text((_LEFT + _RIGHT) / 2, 390, "Samples kept, k", "middle")}
{body}
</svg>
"""


def _line(points: list[tuple[float, float]], colour: str, style: str = "") -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" {style}/>'


def _dot(x: float, y: float, radius: int, style: str) -> str:
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius}" {style}/>'


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{text}</text>'

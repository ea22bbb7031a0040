"""Draw a sweep's curves, with a band of one standard deviation over the seeds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pycrust.atomic import replacing
from pycrust.experiments.tables import Runs, grouped
from pycrust.optional import require

_COLUMNS = 3
_STYLES = ("o-", "s--", "^:")  # ten colours each


def figures() -> Any:
    """matplotlib's figure module. Call it before a sweep, so that a missing extra is told early."""
    return require("matplotlib.figure", "experiments")


def plot_curves(
    path: Path, runs: Runs, curve: str, *, lines: str, panels: Sequence[str], x: str, y: str
) -> None:
    """Plot each run's list `curve`: a panel for each value of `panels`, a line for each of `lines`.

    None leaves a gap. A curve with a single point, where others have more, is drawn as a level.
    """
    groups, names = grouped(runs, panels), list(grouped(runs, [lines]))
    columns = min(len(groups), _COLUMNS)
    rows = -(-len(groups) // columns)
    figure = figures().Figure((4.2 * columns + 2, 3.4 * rows), layout="constrained")
    legend = {}
    for place, (values, group) in enumerate(groups.items(), 1):
        axes = figure.add_subplot(rows, columns, place, xlabel=x, ylabel=y, ylim=(0, 1.02))
        title = ", ".join(f"{key} {value}" for key, value in zip(panels, values, strict=True))
        axes.set_title(title, fontsize="medium", parse_math=False)
        axes.locator_params("x", integer=True)
        axes.grid(alpha=0.3)
        length = max(len(run[curve]) for run in group)
        for name, seeds in grouped(group, [lines]).items():
            points = np.array([np.resize(run[curve], length) for run in seeds], float)
            if not np.isnan(points).all():
                legend[str(name[0])] = _draw(axes, points, names.index(name))
    figure.legend(legend.values(), legend, loc="outside right upper", frameon=False)
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=130)


def _draw(axes: Any, points: Any, number: int) -> Any:
    steps, mean = np.arange(1, points.shape[1] + 1), points.mean(0)
    spread = points.std(0, ddof=len(points) > 1)
    colour = f"C{number % 10}"
    axes.fill_between(steps, mean - spread, mean + spread, color=colour, alpha=0.15, linewidth=0)
    return axes.plot(steps, mean, _STYLES[number // 10 % 3], color=colour, markersize=4)[0]

"""Draw clean and triggered chips side by side, and the scores against the share poisoned."""

from pathlib import Path
from typing import Any

import numpy as np

from pycrust.atomic import replacing
from pycrust.data.samples import Array
from pycrust.experiments.plots import figures
from pycrust.experiments.tables import Runs, grouped

_POSES = 6
_PANELS = {
    "purity": "Purity of the buffer",
    "accuracy": "Accuracy, clean",
    "precision": "{} precision, clean",
    "recall": "{} recall, clean",
    "stored_poison": "Poisoned chips in the buffer",
    "triggered_accuracy": "Accuracy, triggered",
    "triggered_precision": "{} precision, triggered",
    "triggered_recall": "{} recall, triggered",
}


def plot_chips(path: Path, clean: Array, triggered: Array, name: str) -> None:
    """A few of one class's chips (n, c, h, w), with and without the trigger, and the difference."""
    rows = np.unique(np.linspace(0, len(clean) - 1, _POSES).astype(int))
    figure = figures().Figure((1.8 * len(rows) + 0.5, 5.9), layout="constrained")
    figure.suptitle(name, parse_math=False)
    strips = {"Clean": clean, "Triggered": triggered, "Difference": triggered - clean}
    grid = figure.subplots(len(strips), len(rows), squeeze=False)
    for line, (title, images) in zip(grid, strips.items(), strict=True):
        line[0].set_ylabel(title)
        for axes, image in zip(line, images[rows], strict=True):
            axes.imshow(image.mean(0), cmap="gray", vmin=0, vmax=255)
            axes.set(xticks=[], yticks=[])
    _save(figure, path)


def plot_sweep(path: Path, runs: Runs, name: str) -> None:
    """A panel for each score and a line for each method, with the seeds' range as a band."""
    figure = figures().Figure((14, 6.4), layout="constrained")
    methods = grouped(sorted(runs, key=lambda run: run["poison"]), ["method"])
    for axes, (score, title) in zip(figure.subplots(2, 4).flat, _PANELS.items(), strict=True):
        axes.set_title(title.format(name), fontsize="medium", parse_math=False)
        axes.set_xlabel("Share of the class poisoned")
        axes.grid(alpha=0.3)
        for number, ((method,), group) in enumerate(methods.items()):
            _draw(axes, [run for run in group if run[score] is not None], score, method, number)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    _save(figure, path)


def _draw(axes: Any, runs: Runs, score: str, method: str, number: int) -> None:
    levels = grouped(runs, ["poison"])
    shares, colour = [share for (share,) in levels], f"C{number % 10}"
    values = [[run[score] for run in seeds] for seeds in levels.values()]
    low, mean, high = (list(map(summary, values)) for summary in (min, np.mean, max))
    axes.fill_between(shares, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.plot(shares, mean, "o-", color=colour, markersize=4, label=method)


def _save(figure: Any, path: Path) -> None:
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=130)

"""`pycrust demo`: the four methods side by side, on digits with wrong labels."""

from typing import Any

import click
import numpy as np

import pycrust
from pycrust.cli.inputs import Share
from pycrust.cli.terminal import aligned
from pycrust.data.samples import Array
from pycrust.optional import require

METHODS: tuple[Any, ...] = ("random", "medoids", "central", "robust")
_TRAIN, _CLASSES = 1200, 10


@click.command("demo", short_help="Compare the methods on digits with wrong labels.")
@click.option("-k", "count", type=click.IntRange(20, _TRAIN), default=100, show_default=True)
@click.option(
    "--noise",
    type=Share(0, 0.8),
    default=0.4,
    show_default=True,
    help="The share of labels to flip.",
)
@click.option("--seeds", type=click.IntRange(1, 100), default=5, show_default=True)
def command(count: int, noise: float, seeds: int) -> None:
    """Flip labels of scikit-learn's digits, pick samples by each method and train on the picks."""
    x, truth = require("sklearn.datasets", "demo").load_digits(return_X_y=True)
    threadpool_limits = require("threadpoolctl", "demo").threadpool_limits

    click.echo(
        f"Picking {count} of {_TRAIN:,} handwritten digits, {noise:.0%} with a wrong label.\n"
    )
    with threadpool_limits(1):  # on matrices this small, threads only wait for each other
        trials = np.array([_trial(x / 16, truth, count, noise, seed) for seed in range(seeds)])
    titles = [*METHODS, f"(all {_TRAIN:,})"]
    rows = [
        [title, f"{accuracy:.1%}", f"{purity:.1%}"]
        for title, (accuracy, purity) in zip(titles, trials.mean(axis=0), strict=True)
    ]
    click.echo("\n".join(aligned([["Method", "Accuracy", "Purity"], *rows])))
    click.echo(
        f"\nAccuracy: logistic regression trained on the picks, tested on {len(x) - _TRAIN} other "
        f"digits.\nPurity: the share of picks whose label is right. Means over {seeds} splits."
        "\n\nOn your own data: pycrust select FILE -k 100 --labels COLUMN"
    )


def _trial(x: Array, truth: Array, count: int, noise: float, seed: int) -> list[list[float]]:
    """Accuracy and purity of each method's picks, and then of the whole noisy set."""
    from sklearn.linear_model import LogisticRegression

    random = np.random.default_rng(seed)
    train, test = np.split(random.permutation(len(x)), [_TRAIN])
    pool, labels = x[train], truth[train]
    flipped = random.choice(_TRAIN, round(noise * _TRAIN), replace=False)
    labels[flipped] = (labels[flipped] + random.integers(1, _CLASSES, len(flipped))) % _CLASSES

    def score(rows: Array) -> list[float]:
        model = LogisticRegression(max_iter=500).fit(pool[rows], labels[rows])
        return [model.score(x[test], truth[test]), np.mean(labels[rows] == truth[train][rows])]

    picks = [pycrust.select(pool, count, labels=labels, method=m, seed=seed) for m in METHODS]
    return [*(score(pick.indices) for pick in picks), score(np.arange(_TRAIN))]

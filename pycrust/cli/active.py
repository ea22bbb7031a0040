"""`pycrust active`: compare recipes and strategies of active learning under attack."""

import math
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np
from click.core import ParameterSource

from pycrust.cli.inputs import choice
from pycrust.cli.sources import CROP, SOURCE
from pycrust.cli.sweeps import Several, Sweep, sweep_options
from pycrust.cli.terminal import aligned
from pycrust.selection.checks import one_of

if TYPE_CHECKING:
    from pycrust.experiments.datasets import Data
    from pycrust.experiments.sweep import Job

_AXES = ("recipe", "strategy", "strength", "initial")
_COUNT = click.IntRange(1)
_OWN = "[default: the recipe's]"


def amount(text: str) -> float:
    """A finite number that is not negative, perhaps written as a fraction such as 8/255."""
    try:
        value = float(Fraction(text) if "/" in text else text)
    except ValueError, ArithmeticError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise ValueError(f"{text!r} is not a number from 0 up, such as 0.1 or 8/255")
    return value


@click.command(
    "active",
    short_help="Learn from few labels, under attack.",
    context_settings={"show_default": True},
)
@click.argument("source", metavar="DATA", type=SOURCE)
@click.option("--recipe", cls=Several, type=choice("robust", "roal"), default=["robust"])
@click.option("--strategy", cls=Several, help=f"See above, or 'all'.  {_OWN}")
@click.option("--strength", cls=Several, type=amount, help=f"EWC's λ.  {_OWN}")
@click.option("--initial", cls=Several, type=_COUNT, default=[400], help="Labels to start with.")
@click.option("--rounds", type=_COUNT, default=10, help="Rounds of queries.")
@click.option("--queries", type=_COUNT, default=200, help="Labels in each.")
@click.option("--eps", type=amount, default="8/255", help="The L∞ budget; pixels are 0 to 1.")
@click.option("--eps-l2", type=amount, default="1", help="The budget of pgd_l2.")
@click.option("--steps", type=_COUNT, default=10, help="Of each attack that scores the model.")
@click.option("--confirm", type=click.IntRange(0), default=100, help="APGD's steps at the end.")
@click.option("--matrix", is_flag=True, help="Score every round, not only the last.")
@click.option("--attacked", type=choice("queried", "labelled", "pool", "none"), help=_OWN)
@click.option("--order", type=choice("fixed", "random"), help=f"Of the rounds' attacks.  {_OWN}")
@click.option("--gamma", type=amount, help=f"The weight of the loss on the pool.  {_OWN}")
@click.option("--epochs", type=_COUNT, help=f"In a round.  {_OWN}")
@click.option("--width", type=click.IntRange(1, 1024), default=8, help="RoAL's network has 32.")
@click.option("--model", metavar="NAME", help="Start from this timm model, or a folder with one.")
@click.option("--image-size", type=click.IntRange(8, 2048), help="Its input.  [default: its own]")
@click.option("--size", type=click.IntRange(4, 1024), default=32, help="Shrink images to this.")
@CROP
@click.option("--limit", type=_COUNT, default=10_000, help="The most samples in the pool.")
@click.option("--test-limit", type=_COUNT, default=500, help="The most samples to score on.")
@sweep_options
def command(
    *, source: Path, size: int, crop: int | None, limit: int, test_limit: int, **options: Any
) -> None:
    """Run every combination of the options on DATA, and print accuracies under attack.

    DATA is an .npz file with x_train, y_train, x_test and y_test, or a folder with train/ and test/
    and a sub-folder for each class. Its training labels are revealed only when asked for. The first
    four options take lists. Give --output to keep the results and plots, and to resume.

    \b
    pycrust active mnist.npz --eps 0.3 --recipe robust,roal -o results

    \b
    Strategies: random, entropy, margin, mc_dropout, bald, mcp, dre, expected_error,
    cluster, representative, k_center, badge, medoids, margin_medoids
    """
    _check_network(options["model"], options["image_size"])
    sweep = Sweep(**{name: options.pop(name) for name in Sweep.__dataclass_fields__})
    from pycrust.active import STRATEGIES
    from pycrust.experiments.active import SCORES, ActiveTrial
    from pycrust.experiments.datasets import read_data

    named = [one_of(name, "--strategy", [*STRATEGIES, "all"]) for name in options["strategy"]]
    options["strategy"] = STRATEGIES if "all" in named else named
    axes = {name: options.pop(name) or [None] for name in _AXES}
    data = _cut(read_data(source, size, crop=crop, reading=sweep.reading), limit, test_limit)
    data = data.resized(size, enlarge=False)
    wanted = max(axes["initial"]) + options["rounds"] * options["queries"]
    if wanted > len(data.y_train):
        raise ValueError(
            f"--initial, --rounds and --queries ask for {wanted:,} labels, "
            f"but the pool has {len(data.y_train):,} samples"
        )
    runs = sweep.run(ActiveTrial(data, sweep.device), {"data": data.fingerprint(), **options}, axes)
    sweep.present(runs, _AXES, [*SCORES, "apgd"])
    if options["matrix"]:
        _print_matrices(runs)
    if sweep.output:
        _plot(runs, sweep.output, options["matrix"])


def _check_network(model: str | None, image_size: int | None) -> None:
    if model is None and image_size is not None:
        raise ValueError("--image-size is the input of a --model; to shrink the images, use --size")
    width = click.get_current_context().get_parameter_source("width")
    if model is not None and width is not ParameterSource.DEFAULT:
        raise ValueError("--width sizes the network that --model replaces: give one of them")


def _cut(data: Data, limit: int, test_limit: int) -> Data:
    """Fixed, uniform samples of both sets, since files are often sorted by class."""
    rows = np.sort(np.random.default_rng(0).permutation(len(data.y_test))[:test_limit])
    return replace(data.at_most(limit), x_test=data.x_test[rows], y_test=data.y_test[rows])


def _title(run: Job) -> str:
    return f"{run['recipe']}, {run['strategy']}, λ {run['strength']:g}, {run['initial']} labels"


def _print_matrices(runs: list[Job]) -> None:
    from pycrust.experiments.tables import grouped, summary

    for seeds in grouped(runs, _AXES).values():
        scores = list(seeds[0]["by_round"])
        rounds = [
            {"round": number, **dict(zip(scores, row, strict=True))}
            for run in seeds
            for number, row in enumerate(zip(*run["by_round"].values(), strict=True), 1)
        ]
        click.echo(
            "\n".join(["", _title(dict(seeds[0])), *aligned(summary(rounds, ["round"], scores))])
        )


def _plot(runs: list[Job], folder: Path, every_round: bool) -> None:
    from pycrust.experiments.plots import plot_curves

    curves = [
        {"run": _title(run), "score": name, "curve": curve}
        for run in runs
        for name, curve in run["by_round"].items()
    ]
    axes = {"x": "Round" if every_round else "After the last round", "y": "Accuracy"}
    plot_curves(folder / "attacks.png", curves, "curve", lines="score", panels=["run"], **axes)
    compared = [curve for curve in curves if curve["score"] in ("clean", "worst_case")]
    plot_curves(folder / "accuracy.png", compared, "curve", lines="run", panels=["score"], **axes)

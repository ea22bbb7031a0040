"""Draw samples at given rates, spread evenly over epochs, classes and batches."""

import math
from collections.abc import Iterable

import numpy as np

from pycrust.selection.arrays import Doubles, Ints
from pycrust.selection.lists import Lists

_CERTAIN = 1 - 1e-6  # a rate that rounding could push past 1


def rates_of(weights: Doubles, total: float) -> Doubles:
    """Chances of at most 1 that sum to `total`, otherwise in proportion to `weights`.

    Rows of weight 0 get only what the others cannot hold.
    """
    counted = weights > 0
    count = int(counted.sum())
    if total >= count:
        return np.where(counted, 1.0, (total - count) / max(len(weights) - count, 1))
    descending = np.sort(weights[counted])[::-1] / weights.max()
    # The scale if the first 0, 1, 2, ... rows are capped; the first that caps no more is right.
    scales = (total - np.arange(count)) / descending[::-1].cumsum()[::-1]
    scale = scales[np.argmax(scales * descending <= 1)]
    return np.asarray(np.minimum(weights / weights.max() * scale, 1.0))


def rates_by_class(weights: Doubles, labels: Ints, totals: Iterable[float]) -> Doubles:
    """`rates_of` within each class, where class c is drawn totals[c] times an epoch."""
    rates, classes = np.zeros(len(weights)), Lists.by_key(labels, int(labels.max()) + 1)
    for label, total in enumerate(totals):
        rows = classes.at(label)
        rates[rows] = rates_of(weights[rows], total)
    return rates


def systematic(rates: Doubles, labels: Ints, turn: int, seed: list[int]) -> Ints:
    """The distinct rows of the `turn`th draw, as many as `rates` sum to, each by its rate.

    This is systematic sampling: rows lie on a line class by class, each as long as its rate, and a
    comb with teeth 1 apart picks them. So a class gets its total to within one. The comb moves on
    with each turn until it has swept the line, and only then are the rows shuffled again: at equal
    rates, every row has its turn before any has a second.
    """
    (certain,), (rest,) = np.where(rates >= _CERTAIN), np.where(rates < _CERTAIN)
    count = round(rates.sum()) - len(certain)
    if count == 0:
        return certain
    typical = np.average(rates[rest], weights=rates[rest])
    turns = math.ceil(_CERTAIN / typical)
    sweep, step = divmod(turn, turns)
    random = np.random.default_rng([*seed, sweep])
    line = random.permutation(rest)
    line = line[np.argsort(labels[line], kind="stable")]
    ends = rates[line].cumsum()
    teeth = np.arange(count) + (step + random.uniform(0.01, 0.99)) / turns
    return np.concatenate([certain, line[np.searchsorted(ends * (count / ends[-1]), teeth)]])


def interleaved(labels: Ints, random: np.random.Generator) -> Ints:
    """A random order in which every stretch holds the classes in about their overall shares."""
    order = random.permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    sizes, own = np.bincount(labels), labels[order]
    places = np.arange(len(order)) - (sizes.cumsum() - sizes)[own]
    return order[np.argsort((places + random.random(len(order))) / sizes[own])]

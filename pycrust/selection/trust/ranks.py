"""Order samples within their classes."""

import numpy as np

from pycrust.selection.arrays import Doubles, Ints
from pycrust.selection.lists import Lists


def places(values: Doubles, codes: Ints) -> Ints:
    """Each sample's place in its class: 0 for the largest value, ties by lowest index."""
    starts, order = _ordered(-values, Lists.by_key(codes, int(codes.max(initial=0)) + 1))
    found = np.empty_like(order)
    found[order] = np.arange(len(order))
    return found - starts[codes]


def quantiles(values: Doubles, classes: Lists) -> Doubles:
    """The share of its class that each sample's value exceeds, equal values counting half."""
    order = _ordered(values, classes).items
    ordered, new = values[order], np.empty(len(order) + 1, bool)
    new[1:-1] = ordered[1:] != ordered[:-1]
    new[classes.offsets] = True
    ties = Lists(new.nonzero()[0], order)
    counts, sizes = ties.sizes, classes.sizes
    below = (ties.offsets[:-1] + counts / 2).repeat(counts) - classes.offsets[:-1].repeat(sizes)
    found = np.empty(len(order))
    found[order] = below / sizes.repeat(sizes)
    return found


def redeal(values: Doubles, scores: Doubles, classes: Lists) -> Doubles:
    """Hand each class's `values` out again, the largest to the sample with the largest score."""
    dealt = np.empty_like(values)
    dealt[_ordered(scores, classes).items] = values[_ordered(values, classes).items]
    return dealt


def _ordered(values: Doubles, classes: Lists) -> Lists:
    """Each class's samples by value, then by index."""
    return classes.smallest(values[classes.items], classes.sizes)

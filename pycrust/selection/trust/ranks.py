"""Order samples within their classes."""

import numpy as np

from pycrust.selection.arrays import Doubles, Ints
from pycrust.selection.lists import Lists


def places(values: Doubles, codes: Ints) -> Ints:
    """Each sample's place in its class: 0 for the largest value, ties by lowest index."""
    order = _ordered(-values, codes)
    sizes = np.bincount(codes)
    found = np.empty_like(order)
    found[order] = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return found


def quantiles(values: Doubles, codes: Ints) -> Doubles:
    """The share of its class that each sample's value exceeds, equal values counting half."""
    order = _ordered(values, codes)
    ordered, classes = values[order], codes[order]
    starts = np.flatnonzero(np.r_[True, (np.diff(ordered) != 0) | (np.diff(classes) != 0)])
    ties = np.diff(starts, append=len(order))
    sizes = np.bincount(codes)
    below = np.repeat(starts + ties / 2, ties) - (np.cumsum(sizes) - sizes)[classes]
    found = np.empty(len(order))
    found[order] = below / sizes[classes]
    return found


def redeal(values: Doubles, scores: Doubles, codes: Ints) -> Doubles:
    """Hand each class's `values` out again, the largest to the sample with the largest score."""
    dealt = np.empty_like(values)
    dealt[_ordered(scores, codes)] = values[_ordered(values, codes)]
    return dealt


def _ordered(values: Doubles, codes: Ints) -> Ints:
    """The samples by class, then by value, then by index."""
    classes = Lists.by_key(codes, int(codes.max(initial=0)) + 1)
    return classes.smallest(values[classes.items], classes.sizes).items

"""Order samples within their classes."""

import numpy as np

from pycrust.selection.arrays import Doubles, Ints
from pycrust.selection.lists import Lists


def places(values: Doubles, codes: Ints) -> Ints:
    """Each sample's place in its class: 0 for the largest value, ties by lowest index."""
    classes = Lists.by_key(codes, int(codes.max(initial=0)) + 1)
    starts, order = classes.smallest(-values[classes.items], classes.sizes)
    found = np.empty_like(order)
    found[order] = np.arange(len(order))
    return found - starts[codes]

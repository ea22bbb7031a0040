"""Many lists of row numbers in two arrays: the form in which the engine takes groups and cells."""

from typing import Any, NamedTuple

import numpy as np

from pycrust import _core
from pycrust.selection.arrays import Bools, Doubles, Ints


class Lists(NamedTuple):
    """List b is items[offsets[b] : offsets[b + 1]]."""

    offsets: Ints
    items: Ints

    @classmethod
    def sized(cls, sizes: Ints, items: Ints) -> Lists:
        offsets = np.zeros(len(sizes) + 1, np.int64)
        np.add.accumulate(sizes, out=offsets[1:])
        return cls(offsets, items)

    @classmethod
    def single(cls, items: Ints) -> Lists:
        return cls(np.array([0, len(items)]), items)

    @classmethod
    def by_key(cls, keys: Ints, count: int) -> Lists:
        """List b has the rows of `keys` (n, or n × p) that hold b, ascending; -1 is no key."""
        return cls(*_core.invert(keys, count, keys.shape[1] if keys.ndim == 2 else 1))

    @property
    def sizes(self) -> Ints:
        return self.offsets[1:] - self.offsets[:-1]

    def at(self, b: int | np.integer[Any]) -> Ints:
        return self.items[self.offsets[b] : self.offsets[b + 1]]

    def between(self, first: int, last: int) -> Lists:
        offsets = self.offsets[first : last + 1]
        return Lists(offsets - offsets[0], self.items[offsets[0] : offsets[-1]])

    def keys(self) -> Ints:
        """The list that each item is in."""
        return np.arange(len(self.offsets) - 1).repeat(self.sizes)

    def through(self, rows: Ints) -> Lists:
        """The lists with each item i replaced by rows[i]."""
        return Lists(self.offsets, rows[self.items])

    def where(self, kept: Bools) -> Lists:
        """The lists without the items whose entry in `kept` is False."""
        places = kept.nonzero()[0]
        return Lists(places.searchsorted(self.offsets), self.items[places])

    def first(self, counts: Ints | int) -> Lists:
        """Each list cut to at most its count."""
        sizes = np.minimum(self.sizes, counts)
        cut = Lists.sized(sizes, self.items)
        if cut.offsets[-1] == len(self.items):
            return self
        shifts = (self.offsets[:-1] - cut.offsets[:-1]).repeat(sizes)
        return Lists(cut.offsets, self.items[shifts + np.arange(len(shifts))])

    def smallest(self, values: Doubles, counts: Ints, threads: int = 1) -> Lists:
        """The `counts` items of each list with the least `values`, in that order; ties by place."""
        return Lists(*_core.smallest(self, values, counts, threads))

    def spread(self, count: int, head: int = 0) -> Lists:
        """Each list cut to at most `count` items: its first `head`, and the rest evenly spaced."""
        if self.sizes.max(initial=0) <= count:
            return self
        keys = self.keys()
        places = np.arange(len(keys)) - self.offsets[keys] - head
        strides = np.maximum(-((head - self.sizes) // (count - head)), 1)
        return self.where((places < 0) | (places % strides[keys] == 0))

"""k as a budget for each class."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycrust import _core
from pycrust.selection import checks
from pycrust.selection.arrays import Ints, on_host


def count(k: Any, available: int, spare: int = 0) -> int:
    """`k` as a count: a share of the available rows, or a count of those and the `spare` ones."""
    k = on_host(k, "k")[()] if getattr(k, "ndim", None) == 0 else k
    if isinstance(k, bool) or not isinstance(k, (int, numbers.Real)):
        raise TypeError(
            f"k must be a count, a share in (0, 1] or a mapping from label to count, got {k!r:.60}"
        )
    if not isinstance(k, (int, numbers.Integral)):
        if not 0 < float(k) <= 1:
            raise ValueError(f"k as a share must be in (0, 1], got {k}; a count is an integer")
        return min(max(round(float(k) * available), 1), available)
    if checks.integer(k, "k", 0) > available + spare:
        raise ValueError(f"k is {k}, but there are only {available + spare} rows to pick from")
    return int(k)


def budgets(
    k: Any,
    classes: NDArray[Any] | None,
    sizes: Ints,
    *,
    floor: bool = False,
    spare: Ints | None = None,
) -> Ints:
    """Split k over groups with `sizes` rows to pick from; `classes` are their labels, if any.

    With `floor`, no group is left without a pick as long as there are enough to go round. A
    group's `spare` rows earn it no share, and serve only where k asks for more than the others.
    """
    if not isinstance(k, Mapping):
        available = int(sizes.sum())
        total = count(k, available, 0 if spare is None else int(spare.sum()))
        if spare is not None and total > available:
            return sizes + apportion(total - available, spare)
        return apportion(total, sizes, floor=floor)
    sizes = sizes if spare is None else sizes + spare
    if classes is None:
        raise ValueError("k as a mapping from label to count needs labels and by_class=True")
    places = {label: place for place, label in enumerate(classes.tolist())}
    shares = np.zeros(len(sizes), np.int64)
    for label, value in k.items():
        wanted = checks.integer(value, f"k[{label!r}]", 0)
        available = sizes[places[label]] if label in places else 0
        if wanted > available:
            raise ValueError(
                f"k[{label!r}] is {wanted}, but {available} rows with that label are left"
            )
        if wanted:
            shares[places[label]] = wanted
    return shares


def apportion(k: int, sizes: Ints, *, floor: bool = False) -> Ints:
    """Whole shares of k in proportion to `sizes`, by largest remainder; those with none first."""
    if floor and k >= np.count_nonzero(sizes):
        shares = k * sizes // max(int(sizes.sum()), 1)
        empty = (shares == 0) & (sizes > 0)
        if k - shares.sum() < np.count_nonzero(empty):
            others = apportion(k - int(empty.sum()), np.where(empty, 0, sizes), floor=True)
            return np.asarray(others + empty, np.int64)
    return _core.apportion(k, sizes)

"""Labels as class numbers, and k as a budget for each class."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycrust import _core
from pycrust.selection import checks
from pycrust.selection.arrays import Ints, on_host, vector


def encode(labels: Any, n: int) -> tuple[NDArray[Any], Ints]:
    """Return the distinct labels in order, and each row's place among them."""
    values = vector(labels, "labels", n)
    if values.dtype.kind in "iu" and n and values.min() >= 0 and values.max() < n + 1024:
        values, dtype = values.astype(np.int64, copy=False), values.dtype
        table = np.bincount(values)
        present = table.nonzero()[0]
        table[present] = np.arange(len(present))
        return present.astype(dtype), table[values]
    try:
        missing = list(map(_is_missing, values)) if values.dtype == object else values != values
        if np.any(missing):
            raise ValueError(f"labels must not be missing, but row {np.argmax(missing)} has none")
        classes, codes = np.unique(values, return_inverse=True)
    except TypeError as error:
        raise TypeError(f"labels must all be numbers or all be strings: {error}") from None
    return classes, codes.astype(np.int64, copy=False)


def _is_missing(label: Any) -> bool:
    """None, NaN, or pandas' NA, which refuses to be compared."""
    return label is None or type(label).__name__ == "NAType" or bool(label != label)


def count(k: Any, available: int) -> int:
    """`k`, a count or a share of the available rows, as a count."""
    k = on_host(k, "k")[()] if getattr(k, "ndim", None) == 0 else k
    if isinstance(k, bool) or not isinstance(k, (int, numbers.Real)):
        raise TypeError(
            f"k must be a count, a share in (0, 1] or a mapping from label to count, got {k!r:.60}"
        )
    if not isinstance(k, (int, numbers.Integral)):
        if not 0 < float(k) <= 1:
            raise ValueError(f"k as a share must be in (0, 1], got {k}; a count is an integer")
        return min(max(round(float(k) * available), 1), available)
    if checks.integer(k, "k", 0) > available:
        raise ValueError(f"k is {k}, but there are only {available} rows to pick from")
    return int(k)


def budgets(k: Any, classes: NDArray[Any] | None, sizes: Ints, *, floor: bool = False) -> Ints:
    """Split k over groups with `sizes` rows to pick from; `classes` are their labels, if any.

    With `floor`, no group is left without a pick as long as there are enough to go round.
    """
    if not isinstance(k, Mapping):
        return apportion(count(k, int(sizes.sum())), sizes, floor=floor)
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

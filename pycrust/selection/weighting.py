"""How much each row counts, and which rows are chosen already."""

from typing import Any

import numpy as np

from pycrust.selection.arrays import Bools, Doubles, Floats, Ints, gain, on_host, vector


def sample_weights(sample_weight: Any, n: int, *, partial: bool = False) -> Doubles | None:
    """The checked weights of n rows. If those are only some of the rows, all may be zero."""
    if sample_weight is None:
        return None
    weights = vector(sample_weight, "sample_weight", n)
    if weights.dtype.kind not in "biuf":
        raise TypeError(f"sample_weight must hold numbers, got dtype {weights.dtype}")
    valid = np.isfinite(weights) & (weights >= 0)
    if not valid.all():
        row = int(np.argmin(valid))
        raise ValueError(
            f"sample_weight must be finite and not negative; row {row} has {weights[row]}"
        )
    if n and not partial and not weights.any():
        raise ValueError("sample_weight must have a positive entry, got only zeros")
    return weights.astype(np.float64, copy=False)


def scaled(weights: Doubles | None) -> Floats | None:
    """The weights in a range that float32 holds."""
    return None if weights is None else (weights * gain(weights.max(initial=0))).astype(np.float32)


def row_numbers(value: Any, name: str, n: int) -> Ints:
    """A set, list, number or mask as checked rows below n, with their order and repeats kept."""
    rows = on_host(sorted(value) if isinstance(value, set | frozenset) else value, name)
    if not rows.size:
        return np.empty(0, np.int64)
    if rows.dtype == bool:
        return np.flatnonzero(vector(rows, f"{name}, as a mask,", n))
    if rows.dtype.kind not in "iu" or rows.ndim > 1:
        raise TypeError(
            f"{name} must list row numbers, got dtype {rows.dtype} and shape {rows.shape}"
        )
    outside = rows[(rows < 0) | (rows >= n)]
    if outside.size:
        raise ValueError(f"{name} must list rows from 0 to {n - 1}, got {outside[0]}")
    return rows.astype(np.int64).reshape(-1)


def kept_mask(keep: Any, n: int) -> Bools | None:
    if keep is None or not len(rows := row_numbers(keep, "keep", n)):
        return None
    kept = np.zeros(n, bool)
    kept[rows] = True
    return kept

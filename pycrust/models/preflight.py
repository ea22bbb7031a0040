"""Refuse a bad selection before the model's pass, or hours of warm-up, are spent on it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pycrust import Gradients, select
from pycrust.selection import checks, classes
from pycrust.selection.weighting import sample_weights

PER_ROW_OPTIONS = ("embedding", "sample_weight")


def picks_of(k: Any, n: int, options: Mapping[str, Any]) -> int:
    """Return how many of `n` samples `k` stands for, once any options for `select` are tried."""
    by_label = isinstance(k, Mapping)
    if options:
        _try_on_two_rows({0: 1} if by_label else 1, n, options)
    if by_label:
        k = sum(checks.integer(k[label], f"k[{label!r}]", 0) for label in k)
    weights = sample_weights(options.get("sample_weight"), n)
    counted = n if weights is None else int(np.count_nonzero(weights))
    return classes.count(k, counted, n - counted)


def _try_on_two_rows(k: Any, n: int, options: Mapping[str, Any]) -> None:
    trial: dict[str, Any] = {**options, "keep": None, "labels": None, "progress": None}
    for name in PER_ROW_OPTIONS:
        if (value := options.get(name)) is None:
            continue
        shape = np.shape(value) if isinstance(value, (list, tuple)) else getattr(value, "shape", ())
        if shape[:1] != (n,):
            got = f"shape {tuple(shape)}" if shape else type(value).__name__
            raise ValueError(f"{name} must have one row for each of the {n} samples, got {got}")
        trial[name] = np.ones((2, *shape[1:]))
    select(Gradients(np.eye(2), np.eye(2), [0, 1]), k, **trial)

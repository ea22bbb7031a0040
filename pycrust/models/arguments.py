"""Check the numbers and arrays that the functions around a model take."""

import math
import numbers
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pycrust.selection.arrays import on_host


def amount(value: object, name: str, most: float = math.inf) -> float:
    """A finite number from 0 to `most`."""
    if isinstance(value, Tensor) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r:.60}")
    if not (0 <= float(value) <= most and math.isfinite(value)):
        span = "finite and at least 0" if most == math.inf else f"from 0 to {most:g}"
        raise ValueError(f"{name} must be {span}, got {value}")
    return float(value)


def as_tensor(value: Any, name: str) -> Tensor:
    """A tensor outside any graph. An array is copied only if torch cannot share it."""
    if isinstance(value, Tensor):
        return value.detach()
    array = on_host(value, name)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be a tensor or an array of numbers, got {value!r:.60}")
    return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))

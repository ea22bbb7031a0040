"""Check what an attack is given: the samples, their bounds and the budget."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pycrust._common.labels import numeric_labels
from pycrust.models.arguments import as_tensor

_ROUNDING = 1e-6  # how far outside its bounds, relative to their size, an input may lie


def pairs(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """Floating inputs (n, ...) and their n labels."""
    inputs, labels = as_tensor(x, "x"), as_tensor(numeric_labels(y), "y")
    if not inputs.is_floating_point():
        raise TypeError(
            f"x must be floating point, got {inputs.dtype}; convert it, as in x.float() / 255"
        )
    if inputs.ndim < 2 or inputs.shape[:1] != labels.shape[:1] or 0 in inputs.shape[1:]:
        raise ValueError(
            "x and y must have one row per sample, "
            f"got shapes {tuple(inputs.shape)} and {tuple(labels.shape)}"
        )
    return inputs, labels


@dataclass(frozen=True)
class Bounds:
    """The lowest and highest value of each of a sample's d entries."""

    low: Tensor
    high: Tensor

    @classmethod
    def of(cls, bounds: Any, shape: torch.Size) -> Bounds:
        """From a pair of numbers, of one number a channel, or of arrays that fit a sample."""
        if not isinstance(bounds, (tuple, list)) or len(bounds) != 2:
            raise TypeError(f"bounds must be a pair (low, high), got {bounds!r:.60}")
        low, high = (_spread(as_tensor(end, "bounds").cpu().double(), shape) for end in bounds)
        if not (low <= high).all():
            raise ValueError(f"bounds must be (low, high) with low ≤ high, got {bounds!r:.60}")
        return cls(low, high)

    def to(self, like: Tensor) -> Bounds:
        return Bounds(self.low.to(like), self.high.to(like))

    def check(self, x: Tensor, name: str, rows: Any = None) -> None:
        """Refuse samples that lie outside by more than rounding; `rows` numbers them."""
        if not len(x):
            return
        flat = x.flatten(1)
        size = torch.stack([self.low, self.high]).nan_to_num(0, 0, 0).abs().amax(0)
        kind = torch.finfo(x.dtype)
        slack = size * max(_ROUNDING, kind.eps)
        low, high = (
            end.clamp(kind.min, kind.max).to(flat) for end in (self.low - slack, self.high + slack)
        )
        if ((flat.amin(0) >= low) & (flat.amax(0) <= high)).all():
            return
        row, entry = ((flat >= low) & (flat <= high)).logical_not().nonzero()[0].tolist()
        value, row = float(flat[row, entry]), row if rows is None else int(rows[row])
        if not math.isfinite(value):
            raise ValueError(f"{name} must be finite, but row {row} holds NaN or infinity")
        raise ValueError(
            f"{name} must lie within bounds=({self.low[entry]:g}, {self.high[entry]:g}), but row "
            f"{row} holds {value:g}; give the bounds of your inputs, with eps in the same unit"
        )


def _spread(end: Tensor, shape: torch.Size) -> Tensor:
    if end.ndim == 1 and len(end) == shape[0]:
        end = end.view(-1, *[1] * (len(shape) - 1))
    try:
        return end.expand(1, *shape).flatten()
    except RuntimeError:
        raise ValueError(
            f"bounds must be numbers, or fit a sample of shape {tuple(shape)}; "
            f"got shape {tuple(end.shape)}"
        ) from None

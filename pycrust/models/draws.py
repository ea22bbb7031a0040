"""Fetch training batches with CRUST's loss weights and mixup, or with corrected labels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from pycrust.models.batches import map_tensors
from pycrust.models.samples import Samples


@dataclass(frozen=True)
class Draw:
    """All that makes up one batch, so that a persistent worker holds no state to go stale."""

    indices: list[int]
    weights: list[float] | None
    partners: list[int] | None
    own_share: float  # mixup's λ
    labels: list[int] | None  # in place of the data set's


class Drawn(Dataset[Any]):
    """`samples`, indexed by whole draws."""

    def __init__(self, samples: Samples, relabel: Callable[[Any, list[int]], Any] | None) -> None:
        self.samples, self.relabel = samples, relabel

    def __len__(self) -> int:
        return self.samples.indexed_count()

    def __getitem__(self, draw: Draw) -> Any:
        batch = self.samples.fetch(draw.indices)
        if draw.partners is not None:
            batch = _mixed(batch, self.samples.fetch(draw.partners), draw.own_share)
        if self.relabel and draw.labels is not None:
            batch = self.relabel(batch, draw.labels)
        if draw.weights is None:
            return batch
        # Picks that only fill a shortage of trusted samples weigh nothing, and may fill a batch.
        return batch, torch.tensor(draw.weights) / (sum(draw.weights) or 1.0)


def classmates(
    indices: NDArray[np.int64],
    among: NDArray[np.int64],
    labels: NDArray[np.int64],
    random: np.random.Generator,
) -> NDArray[np.int64]:
    """For each of `indices`, a uniform draw from the rows `among` with the same label."""
    sizes = np.bincount(labels[among])
    ends, own = sizes.cumsum(), labels[indices]
    by_label = among[np.argsort(labels[among], kind="stable")]
    return by_label[random.integers((ends - sizes)[own], ends[own])]


def _mixed(batch: Any, partners: Any, own_share: float) -> Any:
    """Mix every floating-point tensor; labels come through as they are, being equal in both."""
    inputs = 0

    def mix(own: Tensor, other: Tensor) -> Tensor:
        nonlocal inputs
        if not own.is_floating_point():
            return own
        if own.shape != other.shape:
            raise ValueError(
                f"mixup needs inputs of one shape, got {tuple(own.shape)} and {tuple(other.shape)}"
            )
        inputs += own.ndim > 1
        return other.lerp(own, own_share)

    batch = map_tensors(mix, batch, partners)
    if not inputs:
        raise TypeError("mixup needs floating-point inputs, got a batch with none")
    return batch

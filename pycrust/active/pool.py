"""The unlabelled pool: inputs by index. Labels that come with them are never looked at."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pycrust.models.arguments import as_tensor
from pycrust.models.batches import BOOKKEEPING_KEYS, LABEL_KEYS
from pycrust.models.samples import as_samples
from pycrust.selection import checks
from pycrust.selection.arrays import Ints, on_host

_NOT_INPUTS = (*LABEL_KEYS, *BOOKKEEPING_KEYS)


class Pool:
    """An array or tensor of inputs, a pair (x, y), or a Dataset or DataLoader of x or (x, y)."""

    def __init__(self, pool: Any) -> None:
        if isinstance(pool, (tuple, list)) and len(pool) == 2 and hasattr(pool[0], "shape"):
            pool = pool[0] if np.shape(pool[0]) != np.shape(pool[1]) else torch.stack(list(pool))
        if hasattr(pool, "to_numpy") or _is_nested(pool):  # a data frame, or lists
            pool = on_host(pool, "pool")
        self._array = pool if isinstance(pool, (Tensor, np.ndarray)) else None
        if self._array is not None:
            if pool.ndim < 2:
                raise ValueError(f"pool must have a row per sample, got shape {tuple(pool.shape)}")
            pool = (pool, np.zeros(len(pool), np.uint8))
        try:
            self._samples = as_samples(pool)
            self._count = self._samples.indexed_count()
        except (TypeError, ValueError) as error:
            raise type(error)(str(error).replace("data", "pool", 1)) from None

    @classmethod
    def of(cls, pool: Any) -> Pool:
        return pool if isinstance(pool, cls) else cls(pool)

    def __len__(self) -> int:
        return self._count

    def read(self, rows: Ints) -> Tensor:
        if isinstance(self._array, Tensor):
            return self._array.detach().index_select(
                0, as_tensor(rows, "rows").to(self._array.device)
            )
        if self._array is not None:
            return as_tensor(self._array[rows], "pool")
        return _inputs(self._samples.fetch(rows.tolist()))

    def batches(self, rows: Ints, size: int) -> Iterator[Tensor]:
        """The inputs at `rows`, in order, through a DataLoader's workers if it has any."""
        size = checks.integer(size, "batch_size", 1)
        if self._array is not None:
            return (self.read(rows[at : at + size]) for at in range(0, len(rows), size))
        return map(_inputs, as_samples(self._samples.subset(rows.tolist()), size))


def _is_nested(pool: Any) -> bool:
    """Whether `pool` is lists of numbers, and not a list of samples (x, y)."""
    first = pool[0] if isinstance(pool, list) and pool else None
    return isinstance(first, list) and all(map(np.isscalar, first))


def _inputs(batch: Any) -> Tensor:
    if isinstance(batch, Mapping):
        tensors = [v for key, v in batch.items() if key not in _NOT_INPUTS and torch.is_tensor(v)]
        batch = tensors if len(tensors) == 1 else batch
    inputs = batch[0] if isinstance(batch, (tuple, list)) else batch
    if not isinstance(inputs, Tensor):
        raise TypeError(f"pool: a sample's input must be one tensor, got {type(inputs).__name__}")
    return inputs.detach()

"""Spaces in which neighbours can vote on a label, none of them shaped by the labels in question."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycrust.selection.arrays import Floats

_GRID = 16  # an image is averaged down to this many cells a side, which smooths speckle away
_MOST_CHANNELS = 4  # in the last axis


def views(x: NDArray[Any]) -> list[Floats]:
    """The inputs as they are, and free of each image's contrast or each column's scale."""
    if x.ndim == 4 and x.shape[3] <= _MOST_CHANNELS:
        x = np.moveaxis(x, 3, 1)
    if x.ndim > 2 and min(x.shape[-2:]) >= _GRID:
        rows = _averaging(x.shape[-2]) @ _times(x, _averaging(x.shape[-1]).T)
        rows = rows.reshape(len(x), -1)
        return [directions(_unit(rows - rows.mean(1, keepdims=True))), rows]
    rows = x.reshape(len(x), -1).astype(np.float32, copy=False)
    centred = rows - (rows.sum(0, dtype=np.float64) / len(rows)).astype(np.float32)
    return [_unit(_unit(centred.T).T), rows]


def directions(rows: Floats) -> Floats:
    """Centred rows of unit length: how a network's features are best compared."""
    return _unit(rows - rows.mean(0))


def _averaging(side: int) -> Floats:
    """The _GRID × side matrix that smooths and shrinks an axis, by overlapping triangles."""
    cells = (np.arange(side) + 0.5) * _GRID / side
    weights = np.maximum(1 - np.abs(cells - 0.5 - np.arange(_GRID)[:, None]), 0)
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)


def _times(x: NDArray[Any], matrix: Floats) -> Floats:
    """x @ matrix, without a float32 copy of all the images at once."""
    parts = np.array_split(x, max(1, x.size >> 20))
    flat = [part.reshape(-1, len(matrix)).astype(np.float32, copy=False) @ matrix for part in parts]
    return np.concatenate(flat).reshape(*x.shape[:-1], -1)


def _unit(rows: Floats) -> Floats:
    """Scale `rows` to unit length, in place."""
    lengths = np.sqrt(np.einsum("nd,nd->n", rows, rows))
    rows /= np.where(lengths > 0, lengths, 1)[:, None]
    return rows.astype(np.float32, copy=False)

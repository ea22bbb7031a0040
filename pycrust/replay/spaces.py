"""Turn inputs into rows whose distances follow the class."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycrust.selection.arrays import Floats
from pycrust.selection.run import Run
from pycrust.selection.space import Space, as_space

_GRID = 16  # an image is averaged down to this many cells a side, which smooths speckle away
_MOST_CHANNELS = 4  # in the last axis
_PART_VALUES = 1 << 18  # that are worked on at once, so that they stay in the cache


def input_space(x: NDArray[Any], run: Run) -> Space:
    """Images shrunk and free of their brightness and contrast; anything else standardised."""
    if x.ndim == 4 and x.shape[3] <= _MOST_CHANNELS:
        x = np.moveaxis(x, 3, 1)
    if x.ndim > 2 and min(x.shape[-2:]) >= _GRID:
        cells = _shrunk(x).reshape(len(x), -1)
        return feature_space(_unit(cells - cells.mean(1, keepdims=True)), run)
    # Doubles stay doubles: a large offset would leave a float no digits for the differences.
    rows = x.reshape(len(x), -1).astype(np.result_type(x, np.float32))
    rows -= rows.mean(0, np.float64).astype(rows.dtype)
    spread = np.sqrt(np.einsum("nd,nd->d", rows, rows, dtype=np.float64) / len(rows))
    rows /= np.where(spread > 0, spread, 1).astype(rows.dtype)
    return as_space(rows, "euclidean", "embedding", run)


def feature_space(features: Floats, run: Run) -> Space:
    """Centred rows of unit length: how a network's features are best compared."""
    return as_space(_unit(features - features.mean(0)), "euclidean", "embedding", run)


def _shrunk(images: NDArray[Any]) -> Floats:
    """The last two axes averaged down to _GRID, without a float32 copy of all images at once."""
    down, across = map(_averaging, images.shape[-2:])
    step = max(1, _PART_VALUES // images[0].size)
    parts = np.split(images, range(step, len(images), step))
    lines = (part.reshape(-1, images.shape[-1]) for part in parts)
    narrow = np.concatenate([part.astype(np.float32, copy=False) @ across.T for part in lines])
    return np.asarray(down @ narrow.reshape(*images.shape[:-1], _GRID))


def _averaging(side: int) -> Floats:
    """The _GRID × side matrix that smooths and shrinks an axis, by overlapping triangles."""
    cells = (np.arange(side) + 0.5) * _GRID / side
    weights = np.maximum(1 - np.abs(cells - 0.5 - np.arange(_GRID)[:, None]), 0)
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)


def _unit(rows: Floats) -> Floats:
    """Scale `rows` to unit length, in place. Rows of zeros stay."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.divide(rows, lengths, out=rows, where=lengths > 0)

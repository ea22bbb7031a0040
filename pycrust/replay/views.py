"""Spaces in which neighbours can vote on a label, none of them shaped by the labels in question."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pycrust.selection.arrays import Floats, Ints
from pycrust.selection.run import Run
from pycrust.selection.space import Space, as_space

_GRID = 16  # an image is averaged down to this many cells a side, which smooths speckle away
_MOST_CHANNELS = 4  # in the last axis
_PART_VALUES = 1 << 18  # that are worked on at once, so that they stay in the cache
_THREADED_PARTS = 8  # from which threads repay their start


class View(NamedTuple):
    """Rows and a way to normalise them, which waits until it is known which rows are needed."""

    rows: NDArray[Any]
    normalise: Callable[[NDArray[Any], Run], Floats] | None = None

    def space(self, run: Run, among: Ints | None = None) -> Space:
        rows = self.rows if among is None else self.rows[among]
        rows = rows if self.normalise is None else self.normalise(rows, run)
        return as_space(rows, "euclidean", "embedding", run)


def views(x: NDArray[Any]) -> list[View]:
    """The inputs free of each image's contrast or each column's scale, and as they are."""
    if x.ndim == 4 and x.shape[3] <= _MOST_CHANNELS:
        x = np.moveaxis(x, 3, 1)
    if x.ndim > 2 and min(x.shape[-2:]) >= _GRID:
        rows = _shrunk(x).reshape(len(x), -1)
        return [View(directions(_unit(rows - rows.mean(1, keepdims=True)))), View(rows)]
    # Doubles stay doubles: a large offset would leave a float no digits for the differences.
    rows = x.reshape(len(x), -1).astype(np.result_type(x, np.float32), copy=False)
    return [View(rows, _standardised), View(rows)]


def directions(rows: Floats) -> Floats:
    """Centred rows of unit length: how a network's features are best compared."""
    return _unit(rows - rows.mean(0))


def _standardised(rows: NDArray[Any], run: Run) -> Floats:
    """Centred columns of one spread, and then rows of unit length."""
    out, parts = np.empty(rows.shape, np.float32), _parts(rows)

    def squares(part: slice) -> Any:
        centred = rows[part] - mean
        return np.einsum("nd,nd->d", centred, centred)

    def fill(part: slice) -> None:
        _unit(np.divide(rows[part] - mean, spread, out=out[part]))

    with ThreadPoolExecutor(run.threads) as pool:
        each: Any = pool.map if len(parts) >= _THREADED_PARTS else map
        sums = sum(each(lambda part: rows[part].sum(0, np.float64), parts))
        mean = np.asarray(sums / len(rows), rows.dtype)
        spread = _lengths(sum(each(squares, parts)))
        list(each(fill, parts))
    return out


def _shrunk(images: NDArray[Any]) -> Floats:
    """The last two axes averaged down to _GRID, without a float32 copy of all images at once."""
    down, across = map(_averaging, images.shape[-2:])
    lines = (images[part].reshape(-1, images.shape[-1]) for part in _parts(images))
    narrow = np.concatenate([part.astype(np.float32, copy=False) @ across.T for part in lines])
    return np.asarray(down @ narrow.reshape(*images.shape[:-1], _GRID))


def _averaging(side: int) -> Floats:
    """The _GRID × side matrix that smooths and shrinks an axis, by overlapping triangles."""
    cells = (np.arange(side) + 0.5) * _GRID / side
    weights = np.maximum(1 - np.abs(cells - 0.5 - np.arange(_GRID)[:, None]), 0)
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)


def _parts(x: NDArray[Any]) -> list[slice]:
    step = max(1, _PART_VALUES // x[0].size)
    return [slice(at, at + step) for at in range(0, len(x), step)]


def _unit(rows: Floats) -> Floats:
    """Scale `rows` to unit length, in place."""
    rows /= _lengths(np.einsum("nd,nd->n", rows, rows))[:, None]
    return rows


def _lengths(squares: Any) -> NDArray[Any]:
    """To divide by, so 1 in place of 0."""
    return np.where(squares > 0, np.sqrt(squares), 1)

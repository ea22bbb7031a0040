"""Measure how foreign the oddest part of an image is, beside the images most like it.

For speed, the work is in bytes and along whole images.
"""

import numpy as np
from numpy.typing import NDArray

from pycrust.selection.arrays import Floats, Ints

Bytes = NDArray[np.uint8]
_MARK = 8  # cells, over which a mark is averaged
_GRAIN = 6.0  # times an image's own noise is added to what a mark is measured against
_LEAST_GRAIN = 4  # of 255


def strengths(cells: Floats, nearest: Ints, rows: Ints) -> Floats:
    """How far each of `rows` stands out from its ground, in a place where two neighbours do not.

    `cells` is (n, c, h, w), and `nearest` lists each image's neighbours. Two are enough to show a
    mark, so the marked may be half of a class.
    """
    sides = _sides(cells)
    return _excess(sides[rows], _second_least(_reach(sides, cells.shape[3]), nearest[rows]))


def _sides(cells: Floats) -> Bytes:
    """How much brighter, and how much darker, each cell is than its image's median: (n, 2, h·w)."""
    levels = (cells.mean(1) if cells.shape[1] > 1 else cells).reshape(len(cells), -1)
    low, high = levels.min(), levels.max()
    grey = np.empty(levels.shape, np.uint8)
    np.multiply(levels - low if low else levels, 255 / (high - low or 1), grey, casting="unsafe")
    ground = np.repeat(_medians(grey), grey.shape[1], 1)
    top = np.maximum(grey, ground)
    return np.stack([top - ground, top - grey], 1)


def _medians(rows: Bytes) -> Bytes:
    """As a column. Finding them bit by bit is three times as quick as a sort."""
    found = np.zeros((len(rows), 1), np.uint8)
    for bit in 128 >> np.arange(8, dtype=np.uint8):
        below = (rows < found + bit).view(np.uint8).sum(1, np.uint16, keepdims=True)
        found += bit * (below <= rows.shape[1] // 2)
    return found


def _reach(sides: Bytes, width: int) -> Bytes:
    """The most within one cell, which forgives a small shift."""
    size = sides.shape[2]
    for step, line in ((1, width), (width, size)):
        # The images as one long row, in which a mask keeps the end of a line from the next one.
        wide, joined = sides.flatten(), np.arange(size) % line >= step
        np.maximum(wide[:-step], (sides * joined).ravel()[step:], out=wide[:-step])
        np.maximum(wide[step:], (sides * joined[::-1]).ravel()[:-step], out=wide[step:])
        sides = wide.reshape(sides.shape)
    return sides


def _second_least(values: Bytes, nearest: Ints) -> Bytes:
    least = values[nearest[:, 0]]
    second = np.full_like(least, 255)
    for rows in nearest.T[1:]:
        other = values[rows]
        np.minimum(second, np.maximum(least, other), out=second)
        np.minimum(least, other, out=least)
    return second


def _excess(sides: Bytes, around: Bytes) -> Floats:
    shared, relief = (both[:, 0] + both[:, 1] for both in (around * (sides > 0), sides))
    grain = np.maximum(_medians(relief), _LEAST_GRAIN) * np.float32(_GRAIN)
    excess = (relief - np.minimum(relief, shared)) / (shared + grain)
    excess.sort()
    return np.asarray(excess[:, -_MARK:].mean(1))

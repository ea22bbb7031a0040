"""Turn pixels of more than 8 bits into bytes, on one scale for all the frames that are compared."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from pycrust.data.samples import Array

# For "integer" and for "float" frames, the values that become black and white.
Scales = Mapping[str, tuple[float, float]]
_BLOCK = 1 << 22  # values converted at a time


class Extent(NamedTuple):
    """The finite values of some frames. `low` and `high` leave out lone hot or dead pixels."""

    kind: str
    low: float
    high: float
    least: float
    most: float


def extent(pixels: Array) -> Extent:
    """Of frames whose last axis but one is their height or their width."""
    values = _finite(pixels)
    one, other = values[..., 1:, :], values[..., :-1, :]
    low, least = (np.fmin.reduce(v, None, initial=np.inf) for v in (np.maximum(one, other), values))
    high, most = (
        np.fmax.reduce(v, None, initial=-np.inf) for v in (np.minimum(one, other), values)
    )
    return Extent(_kind(pixels), float(low), float(high), float(least), float(most))


def common_scales(extents: Iterable[Extent]) -> Scales:
    """Floats in [0, 1] and the integers of a sensor keep their brightness; others are stretched."""
    found, scales = list(extents), {}
    for kind in sorted({one.kind for one in found}):
        _, lows, highs, leasts, mosts = zip(*(e for e in found if e.kind == kind), strict=True)
        low, high = min(lows), max(highs)
        if low >= high:  # lone pixels are all that the frames show
            low, high = min(leasts), max(mosts)
        if low >= 0 and kind == "integer" and 64 <= high < 1 << 16:
            # Sensors put 10 or 12 bits into a 16-bit file, which would come out black.
            low, high = 0, next(2**bits - 1 for bits in (8, 10, 12, 16) if high < 2**bits)
        elif low >= 0 and high <= 1:
            low, high = 0, 1
        scales[kind] = (low, high)
    return scales


def array_scales(frames: Array) -> Scales:
    """For frames (n, h, w, c) or (n, c, h, w), which may be larger than the memory."""
    if frames.dtype == np.uint8:
        return {}
    step = max(1, _BLOCK // max(1, frames[0].size))
    return common_scales(extent(frames[at : at + step]) for at in range(0, len(frames), step))


def as_bytes(pixels: Array, scales: Scales) -> Array:
    """Values beyond the scale saturate, and those that are not finite are black."""
    if pixels.dtype == np.uint8:
        return pixels
    black, white = scales[_kind(pixels)]
    values = _finite(pixels).clip(black, white)
    values -= black
    values *= 255 / (white - black or 1)
    return np.asarray(np.rint(np.nan_to_num(values, copy=False)), np.uint8)


def _kind(pixels: Array) -> str:
    return "float" if pixels.dtype.kind == "f" else "integer"


def _finite(pixels: Array) -> Array:
    """A floating-point copy with NaN for infinity."""
    values = pixels.astype(np.result_type(pixels.dtype, np.float32))
    values[np.isinf(values)] = np.nan
    return values

"""Damage a share of a set's images, and record which. Labels are never changed.

The corruptions of Mucllari, Raghavan and Daniels (2025), "Class-Incremental SAR ATR in Noisy and
Adversarial Environments". Images are (n, h, w) or (n, c, h, w), as uint8 or as floats in [0, 1].
They come back as a copy of the same shape and type. With one seed, every corruption touches the
same rows, and a larger share touches the rows of a smaller one and more.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pycrust.data import cells
from pycrust.data.samples import Array
from pycrust.optional import require

Seed = int | np.random.Generator
NAMES = "background, paired, speckle:LOOKS, gaussian:VARIANCE"
_USUAL_SHARE = 0.4
_MARGIN = 3  # pixels round a mask that go too, since a bright return spills over its outline
_PATCHES = (8, 4, 2, 1)  # the largest side that fits into the background is used
_MOST_CHANNELS = 4


class Corrupted(NamedTuple):
    """All the images, and for each a flag that says whether it was touched."""

    x: Array
    touched: Array


def background(x: ArrayLike, masks: ArrayLike, share: float, *, seed: Seed = 0) -> Corrupted:
    """Paint out what `masks` (n, h, w) marks as not 0, with patches of the image's own background.

    With SARBake's masks, that is the target and its shadow. The seam is smoothed with σ = 1 pixel.
    """
    images, holes = _checked(x), np.asarray(masks) != 0
    if holes.shape != (expected := (len(images), *images.shape[-2:])):
        raise ValueError(f"masks must have shape {expected}, like the images; got {holes.shape}")

    def paint(row: int, image: Array, random: np.random.Generator) -> Array:
        if not holes[row].any():
            raise ValueError(f"masks: row {row} marks no object")
        hole = _grown(holes[row], _MARGIN)
        if hole.all():
            raise ValueError(f"masks: row {row} leaves no background to copy from")
        return _smoothed_seam(_filled(image, hole, random), hole)

    return _corrupt(images, share, seed, paint)


def speckle(x: ArrayLike, share: float, looks: float = 1.0, *, seed: Seed = 0) -> Corrupted:
    """Multiply each pixel, in all channels alike, by Gamma noise of mean 1 and variance 1/looks."""
    if not 0 < looks < math.inf:
        raise ValueError(f"looks must be a positive number, got {looks}")

    def multiply(row: int, image: Array, random: np.random.Generator) -> Array:
        gain = random.standard_gamma(looks, image.shape[-2:], np.float32) / looks
        noisy: Array = image * gain
        return noisy

    return _corrupt(_checked(x), share, seed, multiply)


def paired(x: ArrayLike, others: ArrayLike, share: float, *, seed: Seed = 0) -> Corrupted:
    """Swap images for their rows in `others`, such as SynthWakeSAR's speckled versions."""
    images, swaps = np.asarray(x), np.asarray(others)
    if (swaps.shape, swaps.dtype) != (images.shape, images.dtype):
        raise ValueError(
            f"others must be {images.shape} {images.dtype}, like the images; "
            f"got {swaps.shape} {swaps.dtype}"
        )
    touched = _drawn(len(images), share, seed)[0]
    mixed = images.copy()
    mixed[touched] = swaps[touched]
    return Corrupted(mixed, touched)


def gaussian(x: ArrayLike, share: float, variance: float, *, seed: Seed = 0) -> Corrupted:
    """(I + n₁)(1 + n₂), clipped, on a scale of 0 to 1; each n is N(0, variance) for each value."""
    if not 0 <= variance < math.inf:
        raise ValueError(f"variance must be 0 or a positive number, got {variance}")

    def disturb(row: int, image: Array, random: np.random.Generator) -> Array:
        added, gain = random.standard_normal((2, *image.shape), np.float32) * math.sqrt(variance)
        noisy: Array = (image + added) * (1 + gain)
        return noisy

    found = _corrupt(_checked(x), share, seed, disturb)
    return found if variance else Corrupted(found.x, np.zeros_like(found.touched))


def named(text: str, extras: Mapping[str, Array]) -> Callable[..., Corrupted]:
    """One of NAMES as a function of (x, share=, seed=), with what it needs from `extras`."""
    kind, _, number = text.partition(":")
    if text == "background":
        return partial(background, masks=_extra(extras, "mask_train", text, "--masks"))
    if text == "paired":
        return partial(paired, others=_extra(extras, "speckled_train", text, "--speckled"))
    level = cells.number(number, ".")
    if kind not in ("speckle", "gaussian") or level is None:
        raise ValueError(f"--corruption must be none or one of {NAMES}; got {text!r:.60}")
    if kind == "speckle":
        return partial(speckle, looks=level)
    return partial(gaussian, variance=level)


def planned(
    texts: Sequence[str], share: float | None, x: Array, extras: Mapping[str, Array]
) -> float | None:
    """The share that a command is to corrupt, if any, once each option has been tried on `x`."""
    wanted = [text for text in texts if text != "none"]
    if not wanted:
        if share is not None:
            raise ValueError(f"--corrupted needs --corruption, with one of {NAMES}")
        return None
    if x.ndim == 2:
        raise ValueError("--corruption takes images, but the data is rows of features")
    for text in wanted:
        named(text, extras)(x, share=0)
    return _USUAL_SHARE if share is None else share


def _extra(extras: Mapping[str, Array], key: str, text: str, option: str) -> Array:
    if key not in extras:
        in_file = ", or a file with mask_train" if key == "mask_train" else ""
        raise ValueError(f"--corruption {text} needs {option} and a folder{in_file}")
    return extras[key]


def _checked(x: ArrayLike) -> Array:
    images = np.asarray(x)
    channels_last = images.ndim == 4 and images.shape[1] > _MOST_CHANNELS >= images.shape[3]
    if images.ndim not in (3, 4) or channels_last or 0 in images.shape[1:]:
        raise ValueError(f"x must hold images, (n, h, w) or (n, c, h, w); got shape {images.shape}")
    if images.dtype.kind == "f":
        inside = (images.min((-2, -1)) >= -1e-6) & (images.max((-2, -1)) <= 1 + 1e-6)
        if not inside.all():
            raise ValueError(f"x must be in [0, 1], but row {np.argwhere(~inside)[0, 0]} is not")
    elif images.dtype != np.uint8:
        raise TypeError(f"x must be uint8 or floats in [0, 1], got dtype {images.dtype}")
    return images


def _drawn(count: int, share: float, seed: Seed) -> tuple[Array, np.random.Generator]:
    """The rows to touch, and a stream for the noise.

    That is a stream of its own, so that what a caller draws next is the same under any corruption.
    """
    if not 0 <= share <= 1:
        raise ValueError(f"share must be from 0 to 1, got {share}")
    random = np.random.default_rng(seed)
    touched = random.permutation(count) < round(share * count)
    return touched, np.random.default_rng(random.integers(2**63))


def _corrupt(
    images: Array,
    share: float,
    seed: Seed,
    change: Callable[[int, Array, np.random.Generator], Array],
) -> Corrupted:
    """Run `change` on each chosen image in [0, 1], one at a time so that no float copy is made."""
    touched, noise = _drawn(len(images), share, seed)
    result, whole = images.copy(), images.dtype == np.uint8
    for row in np.flatnonzero(touched).tolist():
        image = images[row] / np.float32(255 if whole else 1)
        changed = change(row, image, noise).clip(0, 1)
        result[row] = np.rint(changed * 255) if whole else changed
    return Corrupted(result, touched)


def _grown(mask: Array, pixels: int) -> Array:
    grown: Array = require("scipy.ndimage", "experiments").maximum_filter(mask, 2 * pixels + 1)
    return grown


def _filled(image: Array, hole: Array, random: np.random.Generator) -> Array:
    """Lay a grid over the hole, and fill each of its cells from a random place outside it."""
    sums = np.pad(hole, ((1, 0), (1, 0))).cumsum(0).cumsum(1)
    for side in _PATCHES:
        inside = sums[side:, side:] - sums[side:, :-side] - sums[:-side, side:]
        corners = np.argwhere(inside + sums[:-side, :-side] == 0)
        if len(corners):
            break
    rows, columns = np.nonzero(hole)
    cells = random.integers(len(corners), size=[length // side + 1 for length in hole.shape])
    tops, lefts = corners[cells[rows // side, columns // side]].T
    filled = image.copy()
    filled[..., rows, columns] = image[..., tops + rows % side, lefts + columns % side]
    return filled


def _smoothed_seam(image: Array, hole: Array) -> Array:
    blurred = require("scipy.ndimage", "experiments").gaussian_filter(image, 1, axes=(-2, -1))
    return np.where(hole & _grown(~hole, 1), blurred, image)

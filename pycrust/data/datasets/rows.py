"""A data set as `select` and `audit` take it: one row of features an image."""

from pathlib import Path

import numpy as np

from pycrust.data import phoenix
from pycrust.data.datasets import files, vision
from pycrust.data.embedding import Embedder
from pycrust.data.samples import Array, Reading

_CELL = 4  # pixels a side that are averaged, which takes out most of the speckle


def training_set(name: str, folder: Path, reading: Reading) -> tuple[Array, Array]:
    """The training images (n, h, w, c) of one of torchvision's sets, and their classes' names."""
    data = vision.read_arrays(name, folder)
    reading.note(f"Reading the {len(data.train):,} training images of {name}.")
    return data.train.x.transpose(0, 2, 3, 1), np.array(data.classes)[data.train.y]


def chips(paths: list[str], reading: Reading) -> Array | None:
    """The files as (n, 96, 96, 1), if they are MSTAR's chips."""
    if not files.are_chips(paths):
        return None
    framing = files.Framing.of(paths, None, phoenix.CROP, reading)
    images = files.decoded(framing.image, paths, reading=reading)
    return np.stack([image[0] for image in images])[..., None]


def of_arrays(x: Array, embedder: Embedder, reading: Reading) -> Array:
    """Photographs are embedded. Grey sets are aligned, so that their pixels can be compared."""
    if embedder.asked_for or x.shape[3] > 1:
        return embedder.embed(x, reading)[0]
    return x.reshape(len(x), -1)


def of_chips(x: Array, embedder: Embedder, reading: Reading) -> Array:
    """Smoothed pixels, free of each chip's brightness and contrast."""
    if embedder.asked_for:
        return embedder.embed(x, reading)[0]
    cells = x.shape[1] // _CELL
    rows = x.reshape(len(x), cells, _CELL, cells, _CELL).mean((2, 4), np.float32)
    rows = rows.reshape(len(x), -1) - rows.mean((1, 2))[:, None]
    unit: Array = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)
    return unit

"""Read a training and a test set from an .npz file or from folders of images."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from pycrust._common.labels import check_classes, encode, read_labels
from pycrust.data.arrays import ArrayFile
from pycrust.data.datasets import splits
from pycrust.data.datasets.files import Framing
from pycrust.data.samples import Array, Reading, listing
from pycrust.data.scaling import array_scales, as_bytes
from pycrust.replay.inputs import real_numbers
from pycrust.selection.run import Run
from pycrust.selection.trust.ranks import places

_HELD_OUT = 0.2  # of each class, where the data has no test set


@dataclass(frozen=True)
class Data:
    """Inputs are uint8 images (n, 1 or 3, h, w) or float32 rows (n, d); labels index `classes`.

    `given` holds the training labels that a learner gets, if they are not `y_train`. `extras` may
    hold mask_train, mask_test and speckled_train, at the images' original size.
    """

    x_train: Array
    y_train: Array
    x_test: Array
    y_test: Array
    classes: list[str]
    given: Array | None = None
    extras: dict[str, Array] = field(default_factory=dict)

    def training_rows(self, rows: Array) -> Data:
        given = None if self.given is None else self.given[rows]
        extras = {k: v[rows] if k.endswith("_train") else v for k, v in self.extras.items()}
        x, y = self.x_train[rows], self.y_train[rows]
        return replace(self, x_train=x, y_train=y, given=given, extras=extras)

    def at_most(self, count: int) -> Data:
        """With a fixed, uniform sample of `count` training rows."""
        rows = np.random.default_rng(0).permutation(len(self.y_train))[:count]
        return self.training_rows(np.sort(rows))

    def resized(self, side: int, *, enlarge: bool = True) -> Data:
        """With square images of this side; rows stay as they are."""
        if self.x_train.ndim == 2 or (not enlarge and max(self.x_train.shape[2:]) <= side):
            return self
        return replace(self, x_train=resize(self.x_train, side), x_test=resize(self.x_test, side))

    def fingerprint(self) -> str:
        digest = hashlib.sha256(str(self.x_train.shape).encode())
        arrays = (self.x_train, self.y_train, self.x_test, self.y_test, self.given)
        for array in (*arrays, *self.extras.values()):
            digest.update(b"" if array is None else np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]


def read_data(
    path: Path,
    side: int,
    *,
    labels: str | None = None,
    reading: Reading | None = None,
    **options: Any,
) -> Data:
    """The data at `path`. Image files are decoded to squares of `side`; arrays keep their size.

    A file holds x_train, y_train, x_test and y_test, or just x and y; `labels` names another array
    of training labels. A folder holds train/ and test/, or the classes' folders themselves. Without
    a test set, a fixed fifth of each class is held out. `options` are crop, masks and speckled,
    as in `pycrust.data.datasets.read`, which also takes the public data sets.
    """
    reading = reading or Reading()
    if path.is_dir() and labels:
        raise ValueError(f"--labels names an array, but {path} is a folder")
    if path.is_dir():
        x, y, trained, names, extras = splits.folder_rows(path, side, reading, **options)
        given = None
    else:
        x, y, trained, given, names = _read_file(path, labels, reading)
        extras = splits.file_extras(path, x, trained, reading, **options)
    every = y if given is None else np.concatenate([y, given])
    found = encode(every)
    values, codes = found.classes, found.codes
    numbered = names is not None and values.tolist() == list(range(len(names)))
    classes = [str(name) for name in (names if names is not None and numbered else values)]
    y, given = codes[: len(y)], None if given is None else codes[len(y) :]
    test = np.arange(len(y)) >= trained
    if not test.any():
        reading.note(f"{path} has no test set: holding out a fifth of each class.")
        rank = places(np.random.default_rng(0).random(len(y)), y)
        test = rank < np.ceil(_HELD_OUT * (np.bincount(y) - 1))[y]
    if untested := [classes[code] for code in np.setdiff1d(codes, y[test])]:
        raise ValueError(f"{path} has no test samples of {listing(untested)}")
    given = None if given is None else given[~test[:trained]]
    return Data(x[~test], y[~test], x[test], y[test], classes, given, splits.divided(extras, test))


def read_images(paths: Sequence[str], framing: Framing, side: int, reading: Reading) -> Array:
    """The files as uint8 (n, 3, side, side). An error names a file that cannot be read."""
    images = np.empty((len(paths), 3, side, side), np.uint8)
    for number, path in enumerate(paths):
        images[number] = resize(np.array(framing.image(path))[None], side)[0]
        reading.progress(number + 1, len(paths))
    return images


def resize(images: Array, side: int) -> Array:
    if images.shape[2:] == (side, side):
        return images
    tensor = torch.from_numpy(images)
    return (
        functional.interpolate(tensor, side, mode="bilinear", antialias=True).contiguous().numpy()
    )


def _read_file(
    path: Path, labels: str | None, reading: Reading
) -> tuple[Array, Array, int, Array | None, Array | None]:
    """Inputs and labels, training rows first; their count; the other labels; the class names."""
    if path.suffix.lower() not in (".npz", ".safetensors"):
        raise ValueError(f"{path} must be an .npz or .safetensors file, or a folder of images")
    file = ArrayFile(path, reading.memory_limit)

    def read(key: str) -> Array:
        return file.read(file.choose(key, [], "it needs x_train and y_train, or x and y"))

    def classes_of(key: str, count: int) -> Array:
        if (values := read(key)).shape[:1] != (count,) or not count:
            raise ValueError(f"{path}: {key} must hold {count} labels, got shape {values.shape}")
        found = read_labels(values, count, name := f"{path}: the labels in {key}")
        if key != "y_test":  # which may have one sample of each class
            check_classes(found, name=name)
        return found.values

    parts = [""] if file.find("x") else ["_train", "_test"] if file.find("x_test") else ["_train"]
    xs = [real_numbers(read(f"x{part}"), f"{path}: x{part}", Run.of()) for part in parts]
    ys = [classes_of(f"y{part}", len(x)) for part, x in zip(parts, xs, strict=True)]
    if xs[0].shape[1:] != xs[-1].shape[1:]:
        raise ValueError(f"{path}: x_train is {xs[0].shape}, but x_test is {xs[1].shape}")
    given = classes_of(labels, len(ys[0])) if labels else None
    names = read("classes").ravel() if file.find("classes") else None
    return _as_inputs(np.concatenate(xs), path), np.concatenate(ys), len(ys[0]), given, names


def _as_inputs(x: Array, path: Path) -> Array:
    if x.ndim == 2:
        return x.astype(np.float32)
    if x.ndim == 3:
        x = x[:, None]
    elif x.ndim == 4 and x.shape[3] in (1, 3):
        x = x.transpose(0, 3, 1, 2)
    if x.ndim != 4 or x.shape[1] not in (1, 3):
        raise ValueError(f"{path} must hold rows, or grey or RGB images; got shape {x.shape}")
    return np.ascontiguousarray(as_bytes(x, array_scales(x)))

"""A data set as the experiments take it: one run of rows, from a folder or from a file."""

from pathlib import Path
from typing import Any

import numpy as np

from pycrust.data.arrays import ArrayFile
from pycrust.data.datasets.reader import read
from pycrust.data.samples import Array, Reading

Extras = dict[str, Array]  # "mask" and "speckled": for the training rows, then any test rows


def folder_rows(
    folder: Path, side: int, reading: Reading, **options: Any
) -> tuple[Array, Array, int, Array | None, Extras]:
    """Images and labels, training rows first; the count of those; the class names; the extras."""
    data = read(folder, side, reading=reading, **options)
    parts = [part for part in (data.train, data.test) if part is not None]

    def joined(field: str) -> list[Array]:
        return [values for part in parts if (values := getattr(part, field)) is not None]

    found = {"mask": joined("masks"), "speckled": joined("speckled")}
    extras = {name: np.concatenate(arrays) for name, arrays in found.items() if arrays}
    x, y = np.concatenate(joined("x")), np.concatenate(joined("y"))
    return x, y, len(data.train), np.array(data.classes), extras


def file_extras(path: Path, x: Array, trained: int, reading: Reading, **options: Any) -> Extras:
    """A file's mask_train and mask_test, or just mask, for its images `x` (n, c, h, w)."""
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"--{name} serves folders of images, but {path} is a file")
    file, masks = ArrayFile(path, reading.memory_limit), []
    for names, count in ((("mask_train", "mask"), trained), (("mask_test",), len(x) - trained)):
        key = next(filter(None, map(file.find, names)), None)
        if key is None or x.ndim != 4:
            break
        if file.shapes[key] != (shape := (count, *x.shape[2:])):
            raise ValueError(f"{path}: {key} must have shape {shape}, got {file.shapes[key]}")
        masks.append(file.read(key))
    return {"mask": np.concatenate(masks)} if masks else {}


def divided(extras: Extras, test: Array) -> Extras:
    """NAME_train and NAME_test for each, given a flag for each row. The second may be empty."""
    return {
        f"{name}_{part}": values[rows[: len(values)]]
        for name, values in extras.items()
        for part, rows in (("train", ~test), ("test", test))
    }

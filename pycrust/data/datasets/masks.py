"""Read SARBake's masks (Malmgren-Hansen and Nobel-Jørgensen 2015)."""

import os
from pathlib import Path

import numpy as np

from pycrust.data.pictures import open_picture
from pycrust.data.samples import Array

SUFFIXES = (".csv", ".png")
_MOST_BYTES = 64 << 20


def read_mask(path: str | os.PathLike[str]) -> Array:
    """A uint8 (h, w) mask: 0 background, 1 target, 2 shadow.

    The file is a CSV table of those numbers, or a PNG of them or of a white target on black.
    """
    file = Path(path)
    try:
        if file.stat().st_size > _MOST_BYTES:
            raise ValueError(f"it is larger than {_MOST_BYTES >> 20} MiB")
        values = _picture(file) if file.suffix.lower() == ".png" else _table(file)
        if len(wrong := np.argwhere((values != 0) & (values != 1) & (values != 2))):
            row, column = wrong[0]
            raise ValueError(
                f"row {row + 1}, column {column + 1} holds {values[row, column]:g}, not 0, 1 or 2"
            )
    except ValueError as error:
        raise ValueError(f"cannot read the mask {path}: {error}") from None
    return values.astype(np.uint8)


def _table(file: Path) -> Array:
    lines = [line.rstrip(" \t,;") for line in file.read_text("utf-8-sig").splitlines()]
    lines = [line for line in lines if line]
    if not lines:
        raise ValueError("it is empty")
    separator = next((mark for mark in ";," if mark in lines[0]), None)
    try:
        return np.loadtxt(
            lines, np.float32, comments=None, delimiter=separator, quotechar='"', ndmin=2
        )
    except ValueError as error:
        cause = str(error).partition("; use `usecols`")[0]
        raise ValueError(f"it must be a plain grid of numbers ({cause})") from None


def _picture(file: Path) -> Array:
    values = np.asarray(open_picture(str(file)).convert("L"))
    return values // 255 if np.isin(values, (0, 255)).all() else values

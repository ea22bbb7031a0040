"""Read MSTAR's raw chips, in the Phoenix format: a text header, magnitudes, then phases."""

import hashlib
import os
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from pycrust.data.samples import Array

CROP = 96  # holds every vehicle and most of its shadow
_MAGIC, _END = b"[PhoenixHeaderVer", b"[EndofPhoenixHeader]"
_LONGEST_HEADER = 1 << 14
_NAME = re.compile(r"(?<![a-z])(hb\d{5})(?!\d)(?:\.(\d{3,4})(?=\.|$))?", re.IGNORECASE)
_WHITE = 99.5  # the percentile of a chip's centre that becomes 255


@dataclass(frozen=True, eq=False)
class Chip:
    """float32 (rows, columns) `magnitude` and `phase`, and the `header`'s entries as text."""

    magnitude: Array
    phase: Array
    header: dict[str, str]

    @property
    def pixels(self) -> Array:
        """The magnitude as uint8, on a linear scale that lets the brightest returns saturate."""
        white = np.percentile(centre(self.magnitude, min(CROP, *self.magnitude.shape)), _WHITE)
        scaled = self.magnitude * (255 / (white or self.magnitude.max() or 1))
        return np.asarray(np.rint(scaled.clip(0, 255)), np.uint8)


def read_chip(path: str | os.PathLike[str]) -> Chip:
    """Raises ValueError, naming the file, if it is cut short or fails its header's checksum."""
    try:
        return decode(path)
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from None


def read_header(path: str | os.PathLike[str]) -> dict[str, str]:
    try:
        return _header(path)
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from None


def target_type(path: str) -> str:
    """A chip's class. Its file's suffix tells one vehicle from another, but not their types."""
    if name := read_header(path).get("TargetType"):
        return name
    raise ValueError(f"{path} has no TargetType in its header")


def decode(path: str | os.PathLike[str]) -> Chip:
    """`read_chip`, with errors that give the reason alone."""
    header = _header(path)
    start = _count(header, "PhoenixHeaderLength") + _count(header, "native_header_length", "0")
    shape = (2, _count(header, "NumberOfRows"), _count(header, "NumberOfColumns"))
    size, length = 8 * shape[1] * shape[2], os.path.getsize(path)
    if not size:
        raise ValueError("the chip's header gives it no pixels")
    if length < start + size:
        raise ValueError(f"the chip is cut short, at {length:,} of {start + size:,} bytes")
    payload = np.fromfile(path, np.uint8, size, offset=start)
    checksum = hashlib.md5(payload.data, usedforsecurity=False).hexdigest()
    if (stated := header.get("Chip_MD5_CheckSum") or checksum).lower() != checksum:
        raise ValueError(f"the chip's checksum is {checksum}, but its header says {stated}")
    values = payload.view(">f4").astype(np.float32).reshape(shape)
    if not np.isfinite(values).all():
        raise ValueError("the chip holds NaN or infinity")
    return Chip(values[0], values[1], header)


def is_chip(path: str) -> bool:
    """By its content or, so that a damaged chip is not passed over, by a name like HB03787.015."""
    suffix = os.path.splitext(path)[1][1:]
    found = identity(os.path.basename(path))
    if found and found[1] is not None and suffix.isdigit():
        return True
    if not os.path.isfile(path):  # a link to a pipe would never answer
        return False
    try:
        with open(path, "rb") as file:
            return file.read(len(_MAGIC) + 8).lstrip().startswith(_MAGIC)
    except OSError:
        return False


def identity(name: str) -> tuple[str, int | None] | None:
    """The scene and, if given, the vehicle in an MSTAR name: ("hb03787", 15) in HB03787.015.png."""
    found = _NAME.search(name)
    return (found[1].lower(), int(found[2]) if found[2] else None) if found else None


def centre(pixels: Array, side: int, padding: Any = "symmetric") -> Array:
    """The central square of (h, w, ...), padded as `numpy.pad` would if it is too small."""
    short = [max(0, side - length) for length in pixels.shape[:2]]
    widths = [(lack // 2, lack - lack // 2) for lack in short] + [(0, 0)] * (pixels.ndim - 2)
    pixels = np.pad(pixels, widths, padding)
    top, left = ((length - side) // 2 for length in pixels.shape[:2])
    return pixels[top : top + side, left : left + side]


def _header(path: str | os.PathLike[str]) -> dict[str, str]:
    with open(path, "rb") as file:
        text, end, _ = file.read(_LONGEST_HEADER).partition(_END)
    if not text.lstrip().startswith(_MAGIC):
        raise ValueError("not a Phoenix chip" if text else "the chip is empty")
    if not end:
        raise ValueError("the chip is cut short or damaged, within its header")
    entries = (line.partition("=") for line in text.decode("latin-1").splitlines())
    return {key.strip(): value.strip() for key, sign, value in entries if sign}


def _count(header: dict[str, str], key: str, default: str = "") -> int:
    if not (text := header.get(key, default)).isdecimal():
        raise ValueError(f"the chip's header must give {key} as a whole number, got {text!r:.40}")
    return int(text)

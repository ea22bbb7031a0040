"""Read MSTAR's chips and full scenes, in the Phoenix format: a header, magnitudes, phases."""

import hashlib
import math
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
_WHITE = 99.5  # the percentile of a chip's centre, or of a scene, that becomes 255


@dataclass(frozen=True, eq=False)
class Chip:
    """float32 (rows, columns) `magnitude` and `phase`, and the `header`'s entries as text.

    A `full_scene` has them as its file does: uncalibrated whole numbers, with 12 bits of phase.
    """

    magnitude: Array
    phase: Array
    header: dict[str, str]
    full_scene: bool = False

    @property
    def pixels(self) -> Array:
        """The magnitude as uint8, on a linear scale that lets the brightest returns saturate."""
        side = min(CROP, *self.magnitude.shape)
        shown = self.magnitude if self.full_scene else centre(self.magnitude, side)
        white = np.percentile(shown, _WHITE)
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


def target_types(paths: list[str]) -> list[str] | None:
    """The files' classes, or None if no header has one, as in full scenes.

    A chip's suffix tells one vehicle from another, but not their types.
    """
    names = [read_header(path).get("TargetType", "") for path in paths]
    if any(names) and not all(names):
        raise ValueError(
            f"{paths[names.index('')]} has no TargetType in its header, unlike the chips beside it"
        )
    return names if any(names) else None


def decode(path: str | os.PathLike[str]) -> Chip:
    """`read_chip`, with errors that give the reason alone."""
    header, length = _header(path), os.path.getsize(path)
    start, shape, full_scene = _layout(header, length)
    kind, dtype = ("scene", np.dtype(">u2")) if full_scene else ("chip", np.dtype(">f4"))
    size = dtype.itemsize * math.prod(shape)
    if not size:
        raise ValueError(f"the {kind}'s header gives it no pixels")
    if length < start + size:
        raise ValueError(f"the {kind} is cut short, at {length:,} of {start + size:,} bytes")
    payload = np.fromfile(path, np.uint8, size, offset=start)
    checksum = hashlib.md5(payload.data, usedforsecurity=False).hexdigest()
    if (stated := header.get("Chip_MD5_CheckSum") or checksum).lower() != checksum:
        raise ValueError(f"the {kind}'s checksum is {checksum}, but its header says {stated}")
    values = payload.view(dtype).astype(np.float32).reshape(shape)
    if not np.isfinite(values).all():
        raise ValueError("the chip holds NaN or infinity")
    return Chip(values[0], values[1], header, full_scene)


def is_raw(path: str) -> bool:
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


def is_full_scene(path: str) -> bool:
    """Of a raw file. One with a damaged header is not, and is named when it is read."""
    try:
        return _layout(_header(path), os.path.getsize(path))[2]
    except ValueError, OSError:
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


def _layout(header: dict[str, str], length: int) -> tuple[int, tuple[int, int, int], bool]:
    """Where the values start in a file of this length, their shape, and whether they are a scene's.

    A full scene has the radar's native header too, and 16-bit integers in place of floats.
    """
    native = _count(header, "native_header_length", "0")
    start = _count(header, "PhoenixHeaderLength") + native
    shape = (2, _count(header, "NumberOfRows"), _count(header, "NumberOfColumns"))
    return start, shape, native > 0 and length < start + 4 * math.prod(shape)


def _count(header: dict[str, str], key: str, default: str = "") -> int:
    if not (text := header.get(key, default)).isdecimal():
        raise ValueError(f"the chip's header must give {key} as a whole number, got {text!r:.40}")
    return int(text)

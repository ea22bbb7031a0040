"""Decode image files and MSTAR's raw files into upright 8-bit RGB."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import numpy as np

from pycrust.data import phoenix, scaling
from pycrust.data.samples import Reading
from pycrust.data.scaling import Scales
from pycrust.optional import require

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow chooses a decoder by content, and some of the others start outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
_DEEP_FORMATS = ("PNG", "PPM", "TIFF")  # which Pillow may decode to more than 8 bits
_ORIENTATION = 0x0112
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


def open_picture(path: str, side: int | None = None, scales: Scales | None = None) -> Image:
    """The image at `path`, decoded no larger than a `side`-pixel square needs, if given.

    `scales` are those of the files that it is compared with; by default it stands alone.
    Raises ValueError with the reason if the file cannot be decoded.
    """
    with _opened(path) as file:
        file.draft("RGB", (side, side) if side else None)
        return _as_rgb(_upright(file), scales)


def longer_side(path: str) -> int:
    with _opened(path) as file:
        return max(file.size)


def file_scales(paths: Sequence[str], reading: Reading) -> Scales:
    """One scale for the files that have more than 8 bits. Only those are decoded."""

    def measure(path: str) -> scaling.Extent | None:
        # A damaged file is named when it is read.
        with suppress(ValueError), _opened(path, _DEEP_FORMATS, raw=False) as file:
            return scaling.extent(np.asarray(file)) if _is_deep(file) else None
        return None

    extents = []
    with ThreadPoolExecutor(reading.threads) as pool:
        for done, found in enumerate(pool.map(measure, paths), 1):
            if found:
                extents.append(found)
                reading.progress(done, len(paths))
    return scaling.common_scales(extents)


@contextmanager
def _opened(path: str, formats: Sequence[str] = _FORMATS, *, raw: bool = True) -> Iterator[Image]:
    """The file, not yet decoded. Whatever fails meanwhile is a ValueError with the reason."""
    pillow = require("PIL.Image", "images")
    pillow.init()
    try:
        if raw and phoenix.is_raw(path):
            yield pillow.fromarray(phoenix.decode(path).pixels)
        else:
            with pillow.open(path, formats=[f for f in formats if f in pillow.OPEN]) as file:
                yield file
    except pillow.UnidentifiedImageError as error:
        raise ValueError("not an image") from error
    except MemoryError as error:
        raise ValueError("its header claims more than the memory holds") from error
    except Exception as error:  # on a damaged file, Pillow's parsers raise errors of any type
        raise ValueError(getattr(error, "strerror", None) or str(error) or "damaged") from error


def _upright(image: Image) -> Image:
    """Pillow's `exif_transpose` also writes all the other tags back, and fails on a faulty one."""
    from PIL.Image import Transpose

    image.load()  # which turns a TIFF, and drops its tag
    try:
        tag = image.getexif()[_ORIENTATION]
        turn = Transpose[_TURNS[ord(tag) if isinstance(tag, bytes) else int(tag)]]
    except Exception:  # no turn, or none that can be read: the pixels are still good
        return image
    return image.transpose(turn)


def _is_deep(image: Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _as_rgb(image: Image, scales: Scales | None) -> Image:
    from PIL import Image as pillow

    if _is_deep(image):
        pixels = np.asarray(image)
        scales = scales or scaling.common_scales([scaling.extent(pixels)])
        image = pillow.fromarray(scaling.as_bytes(pixels, scales))
    elif "A" in image.mode.upper().removeprefix("LAB") or "transparency" in image.info:
        white = pillow.new("RGBA", image.size, "white")
        image = pillow.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")

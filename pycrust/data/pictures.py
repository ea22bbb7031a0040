"""Decode image files and raw MSTAR chips into upright 8-bit RGB."""

from typing import TYPE_CHECKING

import numpy as np

from pycrust.data import phoenix
from pycrust.data.samples import Array
from pycrust.optional import require

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow chooses a decoder by content, and some of the others start outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")


def open_picture(path: str, side: int | None = None) -> Image:
    """The image at `path`, decoded no larger than a `side`-pixel square needs, if given.

    Raises ValueError with the reason if the file cannot be decoded.
    """
    pillow = require("PIL.Image", "images")
    from PIL import ImageOps

    pillow.init()
    try:
        if phoenix.is_chip(path):
            return _as_rgb(pillow.fromarray(phoenix.decode(path).pixels))
        with pillow.open(path, formats=[name for name in _FORMATS if name in pillow.OPEN]) as file:
            file.draft("RGB", (side, side) if side else None)
            return _as_rgb(ImageOps.exif_transpose(file))
    except pillow.UnidentifiedImageError as error:
        raise ValueError("not an image") from error
    except MemoryError as error:
        raise ValueError("its header claims more than the memory holds") from error
    except (OSError, SyntaxError, EOFError, pillow.DecompressionBombError) as error:
        raise ValueError(getattr(error, "strerror", None) or str(error)) from error


def as_bytes(pixels: Array) -> Array:
    """Pixels of any type as uint8: floats in [0, 1] keep their brightness, others are stretched."""
    if pixels.dtype == np.uint8:
        return pixels
    values = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    if low >= 0 and pixels.dtype.kind in "iu" and 64 <= high < 1 << 16:
        # Sensors put 10 or 12 bits into a 16-bit file, which would come out black.
        low, high = 0, next(2**bits - 1 for bits in (8, 10, 12, 16) if high < 2**bits)
    elif low >= 0 and high <= 1:
        low, high = 0, 1
    scaled: Array = np.rint((values - low) * (255 / (high - low or 1))).astype(np.uint8)
    return scaled


def _as_rgb(image: Image) -> Image:
    from PIL import Image as pillow

    if image.mode.startswith(("I", "F")):
        image = pillow.fromarray(as_bytes(np.asarray(image)))
    elif "A" in image.mode.upper().removeprefix("LAB") or "transparency" in image.info:
        white = pillow.new("RGBA", image.size, "white")
        image = pillow.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")

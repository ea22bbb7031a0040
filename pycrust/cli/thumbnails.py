"""Small pictures of samples, as data URIs."""

import base64
import io
import struct
import zlib
from collections.abc import Callable, Sequence

import numpy as np

from pycrust.data.pictures import file_scales, open_picture
from pycrust.data.samples import Array, Reading
from pycrust.data.scaling import Scales, array_scales, as_bytes

_FILE_SIDE, _ARRAY_SIDE = 192, 96


def thumbnails(pictures: Array | Sequence[str]) -> Callable[[int], str]:
    """From a row to its thumbnail, on one scale for all the files or (n, h, w, c) pixels."""
    if isinstance(pictures, np.ndarray):
        scales = array_scales(pictures)
    else:
        scales = file_scales(pictures, Reading())
    return lambda row: thumbnail(pictures[row], scales)


def thumbnail(picture: str | Array, scales: Scales | None = None) -> str:
    """A JPEG of an image file, or a PNG of (h, w, c) pixels."""
    if isinstance(picture, str):
        image, file = open_picture(picture, _FILE_SIDE, scales), io.BytesIO()
        image.thumbnail((_FILE_SIDE, _FILE_SIDE))
        image.save(file, "JPEG", quality=80, comment=b"")
        kind, data = "jpeg", file.getvalue()
    else:
        kind, data = "png", _png(_shrunk(as_bytes(np.asarray(picture), scales or {})))
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _shrunk(pixels: Array) -> Array:
    step = -(-max(pixels.shape[:2]) // _ARRAY_SIDE)
    for axis in (0, 1) if step > 1 else ():
        starts = np.arange(0, pixels.shape[axis], step)
        sizes = np.diff(starts, append=pixels.shape[axis])
        pixels = np.add.reduceat(pixels, starts, axis, np.float32)
        pixels = pixels / sizes.reshape((-1, 1, 1) if axis == 0 else (-1, 1))
    return pixels.round().astype(np.uint8)


def _png(pixels: Array) -> bytes:
    """Encode uint8 (h, w, c) pixels. Arrays work on the base install, which has no Pillow."""
    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 8, {1: 0, 3: 2, 4: 6}[channels], 0, 0, 0)
    deltas = np.diff(pixels, axis=1, prepend=np.uint8(0)).reshape(height, -1)
    rows = np.insert(deltas, 0, 1, axis=1)  # filter 1: each pixel less the one to its left
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )

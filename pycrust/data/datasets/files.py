"""Decode image files of mixed sizes, with their masks and pairs, into arrays of one size."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from pycrust.data import phoenix
from pycrust.data.datasets.masks import read_mask
from pycrust.data.pictures import open_picture
from pycrust.data.samples import Array, Reading

if TYPE_CHECKING:
    from PIL.Image import Image

T = TypeVar("T")
_LARGEST_CHIP = 256  # a larger picture with a chip's name has been scaled, or is none


@dataclass(frozen=True)
class Framing:
    """Cut out each image's central `crop` pixels, or else scale it to `side`, or else leave it.

    MSTAR's chips are always cut. Their size goes with the vehicle, so scaling them to one size
    would give the class away in the size of the speckle.
    """

    side: int | None = None
    crop: int | None = None

    def image(self, path: str) -> Array:
        """uint8 (c, h, w), with c = 1 if the image is grey."""
        cut = self.crop or phoenix.identity(os.path.basename(path))
        picture = _opened(path, None if cut else self.side)
        pixels = self._framed(picture, path, "symmetric", "BILINEAR").transpose(2, 0, 1)
        return pixels[:1].copy() if (pixels[1:] == pixels[0]).all() else pixels

    def mask(self, path: str, image: str) -> Array:
        """The mask at `path`, framed as the file `image` is."""
        from PIL import Image as pillow

        mask, (width, height) = read_mask(path), _opened(image, None).size
        if mask.shape != (height, width):
            raise ValueError(
                f"the mask {path} is {_size(mask)}, but its image {image} is {height} × {width}"
            )
        return self._framed(pillow.fromarray(mask), image, "constant", "NEAREST")[..., 0]

    def _framed(self, picture: Image, path: str, padding: str, resampling: str) -> Array:
        from PIL.Image import Resampling

        if crop := self.crop or (phoenix.CROP if _is_mstar(path, picture) else None):
            return phoenix.centre(np.atleast_3d(np.asarray(picture)), crop, padding)
        if self.side:
            picture = picture.resize((self.side, self.side), Resampling[resampling])
        return np.atleast_3d(np.asarray(picture))


def all_mstar(paths: Sequence[str]) -> bool:
    """Whether every file is a raw chip or, by its name and size, a picture of one."""
    return all(
        phoenix.is_chip(path)
        or (phoenix.identity(os.path.basename(path)) and _is_mstar(path, _opened(path, None)))
        for path in paths
    )


def decoded(read: Callable[..., T], *columns: Sequence[str], reading: Reading) -> list[T]:
    """`read` of each row of the columns of paths, over threads."""
    results = []
    with ThreadPoolExecutor(reading.threads) as pool:
        for result in pool.map(read, *columns):
            results.append(result)
            reading.progress(len(results), len(columns[0]))
    return results


def stacked(images: list[Array], paths: Sequence[str], like: tuple[str, Array], c: int) -> Array:
    """One array (n, c, h, w) of images that must have the size of `like`, a path and its image."""
    result = np.empty((len(images), c, *like[1].shape[1:]), np.uint8)
    for row, (image, path) in enumerate(zip(images, paths, strict=True)):
        if image.shape[1:] != result.shape[2:]:
            raise ValueError(
                f"{path} comes to {_size(image)}, but {like[0]} to {_size(like[1])}: "
                "give crop, or side if no file is an MSTAR chip"
            )
        result[row] = image
    return result


def _opened(path: str, side: int | None) -> Image:
    try:
        return open_picture(path, side)
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from None


def _is_mstar(path: str, picture: Image) -> bool:
    named = phoenix.identity(os.path.basename(path)) is not None
    return (named and max(picture.size) <= _LARGEST_CHIP) or phoenix.is_chip(path)


def _size(array: Array) -> str:
    return f"{array.shape[-2]} × {array.shape[-1]}"

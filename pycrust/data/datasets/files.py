"""Decode image files of mixed sizes, with their masks and pairs, into arrays of one size."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from pycrust.data import phoenix
from pycrust.data.datasets.masks import read_mask
from pycrust.data.pictures import file_scales, longer_side, open_picture
from pycrust.data.samples import Array, Reading
from pycrust.data.scaling import Scales

if TYPE_CHECKING:
    from PIL.Image import Image

_LARGEST_CHIP = 256  # a larger picture with a chip's name has been scaled, or is none


@dataclass(frozen=True)
class Framing:
    """Cut out each image's central `crop` pixels, or else scale it to `side`, or else leave it.

    `scales` turn frames of more than 8 bits into bytes. Under one framing, what becomes of a file
    depends on its content alone.
    """

    side: int | None = None
    crop: int | None = None
    scales: Scales = field(default_factory=dict)

    @classmethod
    def of(
        cls, paths: Sequence[str], side: int | None, crop: int | None, reading: Reading
    ) -> Framing:
        """The framing that suits these files.

        MSTAR's chips are cut. Their size goes with the vehicle, so scaling them to one size would
        give the class away in the size of the speckle.
        """
        crop = crop or (phoenix.CROP if are_chips(paths) else None)
        return cls(side, crop, file_scales(paths, reading))

    def image(self, path: str) -> Array:
        """uint8 (c, h, w), with c = 1 if the image is grey."""
        with _named(path):
            picture = open_picture(path, None if self.crop else self.side, self.scales)
        pixels = self._framed(picture, "symmetric", "BILINEAR").transpose(2, 0, 1)
        return pixels[:1].copy() if (pixels[1:] == pixels[0]).all() else pixels

    def mask(self, path: str, image: str) -> Array:
        """The mask at `path`, framed as the file `image` is."""
        from PIL import Image as pillow

        mask = read_mask(path)
        with _named(image):
            width, height = open_picture(image).size
        if mask.shape != (height, width):
            raise ValueError(
                f"the mask {path} is {_size(mask)}, but its image {image} is {height} × {width}"
            )
        return self._framed(pillow.fromarray(mask), "constant", "NEAREST")[..., 0]

    def _framed(self, picture: Image, padding: str, resampling: str) -> Array:
        from PIL.Image import Resampling

        if self.crop:
            return phoenix.centre(np.atleast_3d(np.asarray(picture)), self.crop, padding)
        if self.side:
            picture = picture.resize((self.side, self.side), Resampling[resampling])
        return np.atleast_3d(np.asarray(picture))


def are_chips(paths: Sequence[str]) -> bool:
    """Whether most of the files are raw chips or, by their names and sizes, pictures of them."""
    return 2 * sum(map(_is_chip, paths)) > len(paths)


def has_a_chips_size(path: str) -> bool:
    """A file that cannot be opened has none, and is named when it is read."""
    try:
        return longer_side(path) <= _LARGEST_CHIP
    except ValueError:
        return False


def decoded[T](read: Callable[..., T], *columns: Sequence[str], reading: Reading) -> list[T]:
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
                "give side or crop"
            )
        result[row] = image
    return result


@contextmanager
def _named(path: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from None


def _is_chip(path: str) -> bool:
    if phoenix.is_raw(path):
        return not phoenix.is_full_scene(path)
    return phoenix.identity(os.path.basename(path)) is not None and has_a_chips_size(path)


def _size(array: Array) -> str:
    return f"{array.shape[-2]} × {array.shape[-1]}"

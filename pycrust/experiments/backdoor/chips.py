"""The benchmark's view of a data set: central squares, with the outline of each object."""

from dataclasses import dataclass, replace

import numpy as np

from pycrust.data.samples import Array
from pycrust.experiments.backdoor.trigger import outlines
from pycrust.experiments.datasets import Data

SIDE = 88


@dataclass(frozen=True)
class Chips:
    """`data` with images of at most 88 × 88, and the outlines in its training and test images."""

    data: Data
    train: Array
    test: Array

    @classmethod
    def of(cls, data: Data) -> Chips:
        names = ("mask_train", "mask_test")
        if not all(len(data.extras.get(name, ())) for name in names):
            raise ValueError(
                "a trigger sits on the object's outline, so every training and test image needs a "
                "mask: give --masks with a folder, or mask_train and mask_test in a file"
            )
        if len(data.classes) < 2:
            raise ValueError("the data must have at least 2 classes, got 1")
        masks = {name: _centres(data.extras[name]) for name in names}
        x_train, x_test = _centres(data.x_train), _centres(data.x_test)
        cropped = replace(data, x_train=x_train, x_test=x_test, extras=masks)
        return cls(cropped, *(outlines(masks[name], name) for name in names))

    def of_class(self, code: int) -> tuple[Array, Array]:
        """One class's training chips and their outlines."""
        rows = self.data.y_train == code
        return self.data.x_train[rows], self.train[rows]


def _centres(images: Array) -> Array:
    side = min(SIDE, *images.shape[-2:])
    top, left = ((length - side) // 2 for length in images.shape[-2:])
    return np.ascontiguousarray(images[..., top : top + side, left : left + side])

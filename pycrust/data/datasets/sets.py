"""What the data set readers return."""

from dataclasses import dataclass

from pycrust.data.samples import Array


@dataclass(frozen=True, eq=False)
class Images:
    """n labelled images.

    Attributes:
        x: uint8 (n, c, h, w); c is 1 if every image is grey, and otherwise 3.
        y: int64 class numbers.
        paths: the file of each, if it has one of its own.
        masks: uint8 (n, h, w): 0 background, 1 target, 2 shadow.
        speckled: like `x`, the paired version of each image.
    """

    x: Array
    y: Array
    paths: list[str] | None = None
    masks: Array | None = None
    speckled: Array | None = None

    def __len__(self) -> int:
        return len(self.y)


@dataclass(frozen=True, eq=False)
class DataSet:
    """`test` is None where the data comes without a test set. `classes` names the class numbers."""

    train: Images
    test: Images | None
    classes: list[str]

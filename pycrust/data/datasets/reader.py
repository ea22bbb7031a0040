"""Read a folder as a labelled data set, with its split, masks and pairs."""

import os
from pathlib import Path

import numpy as np

from pycrust.data import folders, phoenix
from pycrust.data.datasets import masks as mask_files
from pycrust.data.datasets import vision
from pycrust.data.datasets.files import Framing, decoded, stacked
from pycrust.data.datasets.partners import Partners
from pycrust.data.datasets.sets import DataSet, Images
from pycrust.data.samples import Array, Reading

Folder = str | os.PathLike[str]
Part = tuple[list[str], list[str]]  # paths and their labels
_TRAIN_FOLDERS = ("train", "training")
_TEST_FOLDERS = ("test", "testing", "val", "valid", "validation")
_DEPRESSIONS = ("17", "15")  # in degrees: MSTAR's standard training and test sets


def read(
    folder: Folder,
    side: int | None = None,
    *,
    crop: int | None = None,
    masks: Folder | None = None,
    speckled: Folder | None = None,
    reading: Reading | None = None,
) -> DataSet:
    """Read raw MSTAR chips, class folders of images, or the files of one of torchvision's sets.

    Args:
        folder: with or without train/ and test/ inside.
        side: scale image files to squares of this side. Chips and arrays are never scaled.
        crop: cut this central square out of every image file instead; 96 for MSTAR's chips.
        masks: a folder with a mask for each training image, and for all test images or none.
        speckled: a folder with a paired version of each training image.

    Raises ValueError, naming the file, if one is damaged or lacks its partner.
    """
    root, reading = Path(folder), reading or Reading()
    for name, value in (("side", side), ("crop", crop)):
        if value is not None and not (isinstance(value, int | np.integer) and value > 0):
            raise ValueError(f"{name} must be a positive integer, got {value!r:.60}")
    name, root = vision.recognise(root) or ("", root)
    if vision.comes_as_arrays(name):
        if crop or masks or speckled:
            raise ValueError(f"crop, masks and speckled serve image files, but {folder} is {name}")
        return vision.read_arrays(name, root)
    parts = _parts(root, reading)
    return _decode(root, parts, side, crop, masks, speckled, reading)


def read_torchvision(
    name: str, root: Folder, side: int = 224, *, download: bool = False
) -> DataSet:
    """mnist, fashion-mnist, cifar10, cifar100, svhn or caltech101, under torchvision's `root`.

    `side` is for Caltech101, whose images differ in size.
    """
    folder = (vision.download if download else vision.location)(name, Path(root))
    if vision.recognise(folder) != (name, folder):
        raise FileNotFoundError(f"{folder} does not hold {name}: pass download=True to fetch it")
    return read(folder, side)


def _parts(root: Path, reading: Reading) -> list[Part]:
    """The training files and, if there are any, the test files."""
    inside = {child.name.lower(): child for child in root.iterdir() if child.is_dir()}
    train, test = (
        [inside[name] for name in names if name in inside][:1]
        for names in (_TRAIN_FOLDERS, _TEST_FOLDERS)
    )
    if train:
        return [_labelled(part, reading) for part in train + test]
    return _by_depression(_labelled(root, reading), reading)


def _labelled(folder: Path, reading: Reading) -> Part:
    paths = folders.list_images(folder, reading)
    labels = folders.folder_labels(folder, paths)
    if labels is None:
        raise ValueError(f"{folder} has no labels: give each class a sub-folder")
    return paths, labels.tolist()


def _by_depression(whole: Part, reading: Reading) -> list[Part]:
    if not all(map(phoenix.is_raw, whole[0])):
        return [whole]
    angles = [phoenix.read_header(path).get("DesiredDepression") for path in whole[0]]
    if not set(_DEPRESSIONS) <= set(angles):
        return [whole]
    rows = [[row for row, angle in enumerate(angles) if angle == a] for a in _DEPRESSIONS]
    others = len(angles) - sum(map(len, rows))
    reading.note(
        f"{len(rows[0]):,} chips at 17° are the training set and {len(rows[1]):,} at 15° the test "
        f"set{f'; left out {others:,} at other angles' if others else ''}."
    )
    return [([whole[0][row] for row in part], [whole[1][row] for row in part]) for part in rows]


def _decode(
    root: Path,
    parts: list[Part],
    side: int | None,
    crop: int | None,
    masks: Folder | None,
    speckled: Folder | None,
    reading: Reading,
) -> DataSet:
    lists = [paths for paths, _ in parts]
    mask_lists = _mask_lists(root, lists, masks)  # a missing partner is told before the slow part
    if speckled is not None:
        others = folders.list_images(Path(speckled), reading)
        pairs = Partners(Path(speckled), others, "paired image").of(lists[0], root)
        lists = [*lists, pairs or []]
    framing = Framing.of([path for paths in lists for path in paths], side, crop, reading)
    arrays = _same_form([decoded(framing.image, paths, reading=reading) for paths in lists], lists)
    classes = sorted({label for _, labels in parts for label in labels})
    found = []
    for number, ((paths, labels), files) in enumerate(zip(parts, mask_lists, strict=True)):
        found.append(
            Images(
                arrays[number],
                np.searchsorted(classes, labels).astype(np.int64),
                paths,
                np.stack(decoded(framing.mask, files, paths, reading=reading)) if files else None,
                arrays[-1] if speckled is not None and not number else None,
            )
        )
    return DataSet(found[0], found[1] if len(found) > 1 else None, classes)


def _mask_lists(root: Path, lists: list[list[str]], masks: Folder | None) -> list[list[str] | None]:
    if masks is None:
        return [None] * len(lists)
    files = [file for file in folders.walk(masks) if file.lower().endswith(mask_files.SUFFIXES)]
    partners = Partners(Path(masks), files, "mask")
    return [partners.of(paths, root, optional=number > 0) for number, paths in enumerate(lists)]


def _same_form(groups: list[list[Array]], lists: list[list[str]]) -> list[Array]:
    channels = max(len(image) for group in groups for image in group)
    like = lists[0][0], groups[0][0]
    return [stacked(*pair, like, channels) for pair in zip(groups, lists, strict=True)]

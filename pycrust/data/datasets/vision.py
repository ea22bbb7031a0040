"""The data sets that torchvision knows, from wherever it or their makers have put their files."""

import gzip
import os
import shutil
import sys
import tempfile
import zlib
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pycrust.data.datasets.sets import DataSet, Images
from pycrust.data.samples import Array, listing
from pycrust.optional import require


@dataclass(frozen=True)
class _Known:
    loader: str  # torchvision's class
    folder: str  # where that puts the files, under its root
    marker: str  # a file or folder in there


_IDX = "train-images-idx3-ubyte"
KNOWN = {
    "mnist": _Known("MNIST", "MNIST/raw", _IDX),
    "fashion-mnist": _Known("FashionMNIST", "FashionMNIST/raw", _IDX),
    "cifar10": _Known("CIFAR10", "cifar-10-batches-py", "batches.meta"),
    "cifar100": _Known("CIFAR100", "cifar-100-python", "meta"),
    "svhn": _Known("SVHN", "", "train_32x32.mat"),
    "caltech101": _Known("Caltech101", "caltech101/101_ObjectCategories", "BACKGROUND_Google"),
}


def download(name: str, root: Path) -> Path:
    """The folder with this data set's files, which torchvision fetches if they are not there."""
    folder = location(name, root)
    splits = [{"split": "train"}, {"split": "test"}] if name == "svhn" else [{}]
    try:
        with redirect_stdout(sys.stderr):  # stdout is for results
            for split in splits:
                _loader(name)(root, download=True, **split)
    except (OSError, RuntimeError) as error:
        raise OSError(f"cannot download {name} into {root}: {error}") from error
    return folder


def location(name: str, root: Path) -> Path:
    if name not in KNOWN:
        raise ValueError(f"name must be one of {', '.join(KNOWN)}; got {name!r:.60}")
    return root / KNOWN[name].folder


def recognise(folder: Path) -> tuple[str, Path] | None:
    """The data set whose files are in `folder` or in their usual place below it, and where."""
    found: dict[Path, str] = {}
    for name, known in KNOWN.items():
        parts = Path(known.folder).parts
        for place in (folder.joinpath(*parts[start:]) for start in range(len(parts) + 1)):
            if _holds(name, place):
                found[place] = name
    if len(found) > 1 and folder not in found:
        raise ValueError(f"{folder} holds several data sets: give {listing(list(map(str, found)))}")
    return next(((found[place], place) for place in (folder, *found) if place in found), None)


def comes_as_arrays(name: str) -> bool:
    """Caltech101 does not: it is class folders, which need no reader of their own."""
    return name in KNOWN and name != "caltech101"


def read_arrays(name: str, folder: Path) -> DataSet:
    if KNOWN[name].marker == _IDX:
        classes = [title.partition(" - ")[0] for title in _loader(name).classes]
        return DataSet(_idx_split(folder, "train"), _idx_split(folder, "t10k"), classes)
    return _svhn(folder) if name == "svhn" else _cifar(name, folder)


def _holds(name: str, place: Path) -> bool:
    marker = KNOWN[name].marker
    if marker == _IDX:  # the two sets have the same file names
        fashion = any("fashion" in part.lower() for part in place.resolve().parts[-2:])
        return fashion == (name != "mnist") and _idx_file(place, marker).is_file()
    if name == "cifar100":  # whose names are common words
        return all((place / file).is_file() for file in (marker, "train"))
    return (place / marker).exists()


def _loader(name: str) -> Any:
    return getattr(require("torchvision.datasets", "images"), KNOWN[name].loader)


def _idx_file(folder: Path, name: str) -> Path:
    spellings = (folder / name, folder / f"{name}.gz", folder / name.replace("-idx", ".idx"))
    return next((file for file in spellings if file.is_file()), spellings[0])


def _idx_split(folder: Path, split: str) -> Images:
    files = [_idx_file(folder, f"{split}-{kind}-ubyte") for kind in ("images-idx3", "labels-idx1")]
    x, y = _idx(files[0], "read_image_file"), _idx(files[1], "read_label_file")
    if len(x) != len(y) or y.max() > 9:
        raise ValueError(f"{files[1]} must hold {len(x):,} labels from 0 to 9, as {files[0]} needs")
    return Images(x[:, None], y)


def _idx(file: Path, reader: str) -> Array:
    read = getattr(require("torchvision.datasets.mnist", "images"), reader)
    with tempfile.TemporaryDirectory() as scratch:  # the data's own folder may be read-only
        try:
            plain = file
            if file.suffix == ".gz":
                with gzip.open(file) as packed, (plain := Path(scratch, "idx")).open("wb") as out:
                    shutil.copyfileobj(packed, out)
            values: Array = read(os.fspath(plain)).numpy()
        except (
            *(AssertionError, KeyError, RuntimeError, TypeError, ValueError),
            *(EOFError, gzip.BadGzipFile, zlib.error),
        ) as error:
            raise ValueError(f"{file} is damaged, cut short or not an IDX file") from error
    return values


def _verify(folder: Path, checksums: list[Any]) -> None:
    """torchvision checks these too, but does not say which file is at fault."""
    intact = require("torchvision.datasets.utils", "images").check_integrity
    for name, md5 in checksums:
        if not intact(folder / name, md5):
            problem = "has a wrong checksum" if (folder / name).exists() else "is missing"
            raise ValueError(f"{folder / name} {problem}: download the data set again")


def _cifar(name: str, folder: Path) -> DataSet:
    """The batches are pickles, so only the published bytes are ever loaded."""
    known = _loader(name)
    _verify(folder, [*known.train_list, *known.test_list])
    _verify(folder, [(known.meta["filename"], known.meta["md5"])])
    here = type(known.__name__, (known,), {"base_folder": ""})  # the folder may have been renamed
    parts = [here(folder, train=train) for train in (True, False)]
    train, test = (_images(part.data.transpose(0, 3, 1, 2), part.targets) for part in parts)
    return DataSet(train, test, list(parts[0].classes))


def _svhn(folder: Path) -> DataSet:
    known, splits = _loader("svhn"), ("train", "test")
    require("scipy.io", "experiments")
    _verify(folder, [known.split_list[split][1:] for split in splits])
    train, test = (_images(part.data, part.labels) for part in (known(folder, s) for s in splits))
    return DataSet(train, test, list("0123456789"))


def _images(x: Array, y: Any) -> Images:
    return Images(np.ascontiguousarray(x), np.asarray(y, np.int64))

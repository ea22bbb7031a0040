"""List the images of a folder, with one sub-folder a class."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pycrust.data import cells, phoenix
from pycrust.data.kinds import IMAGES
from pycrust.data.samples import Array, Reading, listing

_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}
_PASSED_OVER = ("__MACOSX", "@eaDir", "Thumbs.db", "BACKGROUND_Google")  # the last is Caltech101's


def list_images(folder: Path, reading: Reading) -> list[str]:
    """The paths of the images and raw chips at any depth, in one order on every system."""
    files = list(walk(folder))
    pictures = {path for path in files if path.lower().endswith(IMAGES)}
    chips = {path for path in files if path not in pictures and phoenix.is_raw(path)}
    stems = {_stem(path) for path in chips}
    if previews := {path for path in pictures if {_stem(path), _stem(_stem(path))} & stems}:
        reading.note(f"Passed over {len(previews):,} pictures that show a raw chip beside them.")
    wanted = chips | pictures - previews
    images = [path for path in files if path in wanted]
    others = Counter(Path(path).suffix for path in sorted(set(files) - chips - pictures))
    kinds = listing([suffix for suffix, _ in others.most_common()])
    if not images:
        found = f", only {kinds} files" if others else ""
        raise ValueError(f"{folder} holds no images{found}; readable are {' '.join(IMAGES)}")
    if others:
        reading.note(f"Passed over {others.total():,} files that are not images ({kinds}).")
    return images


def folder_labels(folder: Path, images: list[str]) -> Array | None:
    """Each image's top sub-folder, or None for a flat folder. Raw chips name their own class."""
    parts = [Path(path).relative_to(folder).parts for path in images]
    splits = {part[0].lower() for part in parts} & _SPLITS
    raw = len(splits) < 2 and all(map(phoenix.is_raw, images))
    if raw and (targets := phoenix.target_types(images)):
        return np.array(targets)
    loose = [part[0] for part in parts if len(part) == 1]
    if len(loose) == len(parts):
        return None
    if loose:
        raise ValueError(
            f"{folder} has sub-folders as classes, but also images outside them "
            f"({listing(loose, 3)}): move those into a class, or pass --no-labels"
        )
    labels = [cells.clean(part[0]) for part in parts]
    if {label.lower() for label in labels} <= _SPLITS:
        raise ValueError(
            f"the sub-folders of {folder} are splits ({listing(sorted(set(labels)))}), not "
            f"classes: give {folder / parts[-1][0]}, or pass --no-labels"
        )
    return np.array(labels)


def _stem(path: str) -> str:
    return os.path.splitext(path)[0].casefold()


def walk(folder: str | os.PathLike[str], above: tuple[str, ...] = ()) -> Iterator[str]:
    """The files at any depth, apart from hidden ones, by name."""
    real = os.path.realpath(folder)
    if real in above:  # a link back up the tree
        return
    with os.scandir(folder) as scan:
        entries = sorted(scan, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _PASSED_OVER:
            continue
        if entry.is_dir():
            yield from walk(entry.path, (*above, real))
        elif entry.is_file() or entry.is_symlink():
            yield entry.path

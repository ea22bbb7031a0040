"""Find each image's partner, a mask or a paired version, in another folder."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from pycrust.data import cells, phoenix
from pycrust.data.samples import listing

Key = tuple[str, ...]


class Partners:
    """The `files` under `folder`, which messages call `kind`."""

    def __init__(self, folder: Path, files: Sequence[str], kind: str) -> None:
        self._folder, self._kind = folder, kind
        self._index: dict[Key, list[str]] = defaultdict(list)
        self._owners: dict[str, str] = {}
        for file in files:
            for key in _keys(file, folder):
                self._index[key].append(file)

    def of(self, images: Sequence[str], root: Path, *, optional: bool = False) -> list[str] | None:
        """A partner for each of the `images` under `root`; if `optional`, None if none has one."""
        found = [self._find(image, root) for image in images]
        missing = [image for image, file in zip(images, found, strict=True) if file is None]
        if optional and len(missing) == len(images):
            return None
        if missing:
            raise ValueError(f"{self._folder} has no {self._kind} for {listing(missing, 3)}")
        return [file for file in found if file]

    def _find(self, image: str, root: Path) -> str | None:
        keys = list(_keys(image, root))
        flat = ("path", keys[0][-1])  # at the top of the partners' folder
        candidates = (self._index.get(key, ()) for key in (*keys, flat))
        fitting = ([file for file in files if _may_pair(image, file)] for files in candidates)
        files = next(filter(None, fitting), None)
        if files is None:
            return None
        if len(files) > 1:
            raise ValueError(f"{listing(files, 3)} could all be the {self._kind} of {image}")
        if (owner := self._owners.setdefault(files[0], image)) != image:
            raise ValueError(f"{files[0]} could be the {self._kind} of {owner} or of {image}")
        return files[0]


def _keys(path: str, root: Path) -> Iterator[Key]:
    """What a file may share with its partner, the surest first. Case and suffix do not count."""
    *folders, name = (cells.clean(part).casefold() for part in Path(path).relative_to(root).parts)
    stem, suffix = os.path.splitext(name)
    stem = name if suffix[1:].isdigit() else stem  # a chip's suffix tells its vehicle
    parent = "".join(filter(str.isalnum, folders[-1])) if folders else ""
    yield "path", *folders, stem
    yield "class", parent, stem
    if found := phoenix.identity(name):
        scene, vehicle = found
        if vehicle is not None:
            yield "chip", scene, str(vehicle)
        yield "scene", parent, scene


def _may_pair(image: str, file: str) -> bool:
    """Not if they are chips of two vehicles in one scene."""
    identities = (phoenix.identity(os.path.basename(path)) for path in (image, file))
    return len({found[1] for found in identities if found} - {None}) < 2

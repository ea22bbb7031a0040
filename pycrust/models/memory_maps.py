"""Hand memory-mapped arrays to a new process as places in their files, and not as copies.

A DataLoader pickles its data set for each worker that is not forked, and NumPy pickles a memory
map by value.
"""

import io
import mmap
import os
import pickle
import warnings
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

_LARGE = 1 << 20  # bytes, from which an ordinary array is kept out of the inner pickle


class SharesMemoryMaps:
    """A process that starts with this object maps again the files that it holds, at any depth.

    Any other pickle or copy holds the values, since it may outlive the files.
    """

    def __getstate__(self) -> Any:
        return vars(self) if get_spawning_popen() is None else _State(vars(self))


@dataclass(frozen=True)
class _State:
    attributes: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        file, large = io.BytesIO(), []

        def in_band(buffer: pickle.PickleBuffer) -> bool:
            if (raw := buffer.raw()).nbytes >= _LARGE:
                large.append(np.frombuffer(raw, np.uint8))
            return raw.nbytes < _LARGE

        _Pickler(file, 5, False, in_band).dump(self.attributes)
        return _load, (file.getvalue(), large)


@dataclass(frozen=True)
class _Region:
    """Addresses of this process that show a file. It unpickles as a new map of those bytes."""

    start: int
    end: int
    offset: int
    inode: int
    name: str
    writable: bool

    @cached_property
    def file(self) -> tuple[str, int] | None:
        """A path to the file, and its inode. A deleted one is reached through the map's handle."""
        if not self.name.endswith(" (deleted)"):
            return (self.name, os.stat(self.name).st_ino) if os.path.isfile(self.name) else None
        for link in Path(f"/proc/{os.getpid()}/fd").iterdir():
            with suppress(OSError):  # closed since it was listed
                if os.readlink(link) == self.name and link.stat().st_ino == self.inode:
                    return str(link), self.inode
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        return _map, (self.file, self.offset, self.end - self.start, self.writable)


class _Pickler(ForkingPickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, SharesMemoryMaps):  # this pickler serves it too, also in a cycle
            return object.__new__, (type(value),), vars(value)
        if type(value) is torch.Tensor and not value.is_shared():
            with suppress(TypeError, RuntimeError):  # NumPy has nothing like it
                if not value.untyped_storage().resizable() and self._region(value.numpy()):
                    return _tensor, (value.numpy(),)
        elif type(value) in (np.ndarray, np.memmap) and (region := self._region(value)):
            place = (region, value.ctypes.data - region.start, value.strides)
            return _view, (type(value), value.shape, value.dtype, *place)
        return NotImplemented

    def _region(self, array: NDArray[Any]) -> _Region | None:
        if array.flags.owndata or not array.size or array.dtype.hasobject:
            return None
        low, high = byte_bounds(array)
        at = bisect_right(self._regions, low, key=lambda region: region.start)
        region = self._regions[at - 1] if at else None
        return region if region and high <= region.end and region.file else None

    @cached_property
    def _regions(self) -> list[_Region]:
        """Linux lists them by address. A copy-on-write map may differ from its file."""
        regions = []
        with suppress(OSError):
            for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).split("\n")[:-1]:
                span, access, offset, _, inode, *name = line.split(maxsplit=5)
                if name and access.endswith("s"):
                    start, end, first = (int(text, 16) for text in (*span.split("-"), offset))
                    regions.append(_Region(start, end, first, int(inode), name[0], "w" in access))
        return regions


def _load(state: bytes, large: list[NDArray[np.uint8]]) -> Any:
    return pickle.loads(state, buffers=large)  # written just now, by the parent process


def _map(source: tuple[str, int], offset: int, length: int, writable: bool) -> mmap.mmap:
    path, inode = source
    with open(path, "r+b" if writable else "rb") as file:
        facts = os.fstat(file.fileno())
        if facts.st_ino != inode:
            raise OSError(f"{path} was replaced while a worker was starting to map it")
        length = min(length, facts.st_size - offset)  # a region ends with a whole page
        access = mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
        return mmap.mmap(file.fileno(), length, access=access, offset=offset)


def _view(kind: type[NDArray[Any]], *arguments: Any) -> NDArray[Any]:
    return np.ndarray(*arguments).view(kind)


def _tensor(array: NDArray[Any]) -> torch.Tensor:
    with warnings.catch_warnings(action="ignore"):  # the parent has heard that it is read-only
        return torch.from_numpy(array)

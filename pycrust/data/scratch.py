"""Gather an array that may be larger than the memory limit."""

import shutil
import tempfile
from collections.abc import Iterable
from itertools import chain

import numpy as np
from numpy.typing import DTypeLike

from pycrust.data.samples import Array


def gather(blocks: Iterable[Array], dtype: DTypeLike, expected: int, memory_limit: int) -> Array:
    """Join `blocks` into one flat array of `dtype`, of about `expected` bytes.

    Past half of the memory limit, the array lives in a nameless temporary file, which leaves the
    other half to the solver. What cannot fit there either is refused before anything is read.
    """
    parts = (np.ascontiguousarray(block, dtype).ravel() for block in blocks)
    if expected > memory_limit // 2:
        folder = tempfile.gettempdir()
        free = shutil.disk_usage(folder).free
        if expected > free:
            raise ValueError(
                f"unpacking the input takes about {expected / 1e6:,.0f} MB, but {folder} has only "
                f"{free / 1e6:,.0f} MB free: set TMPDIR to a larger disk, or save it as float32 "
                ".npy, which is read in place"
            )
        return _on_disk(parts, dtype)
    size = np.dtype(dtype).itemsize
    held = np.empty(expected // size, dtype)  # in one piece, which gets huge pages
    room, count = memory_limit // 2 // size, 0
    for part in parts:
        if (end := count + len(part)) > room:
            return _on_disk(chain([held[:count], part], parts), dtype)
        if end > len(held):
            held.resize(min(room, end + end // 8), refcheck=False)
        held[count:end], count = part, end
    return held[:count]


def _on_disk(parts: Iterable[Array], dtype: DTypeLike) -> Array:
    with tempfile.TemporaryFile() as file:
        file.writelines(part.view(np.uint8).data for part in parts)
        file.flush()
        return np.memmap(file, dtype, "r+") if file.tell() else np.empty(0, dtype)

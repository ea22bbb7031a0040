"""Read .npy, .npz and .safetensors files, in place where the format allows it."""

import errno
import io
import json
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from pycrust.data.samples import Array, listing
from pycrust.data.scratch import gather

_BLOCK = 1 << 20  # values copied at a time
_LONGEST_HEADER = 1 << 16
# zipfile raises RuntimeError for encryption, and for a compression that it lacks.
_DAMAGE = (
    *(ValueError, EOFError, RuntimeError, SyntaxError, TypeError, OverflowError),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError, OSError),
)
_ENGINE_TYPES = tuple(map(np.dtype, ("float16", "float32", "float64", "uint8")))
_TENSOR_TYPES = {
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    "BOOL": "?",
    "BF16": "<u2",
}


@dataclass(frozen=True)
class _Entry:
    shape: tuple[int, ...]
    dtype: np.dtype[Any] | None  # None: a type that NumPy lacks
    order: Literal["C", "F"]
    offset: int
    bfloat: bool = False


class ArrayFile:
    """The named arrays of one file. Opening it reads headers only."""

    def __init__(self, path: Path, memory_limit: int) -> None:
        self.path, self._memory_limit = path, memory_limit
        self._zipped = path.suffix.lower() == ".npz"
        with self._intact():
            if self._zipped:
                self._entries = _npz_entries(path)
            elif path.suffix.lower() == ".npy":
                with path.open("rb") as file:
                    self._entries = {"": _npy_entry(file, path.stat().st_size)}
            else:
                self._entries = _tensor_entries(path)
        self.shapes = {key: entry.shape for key, entry in self._entries.items()}

    def find(self, key: str) -> str | None:
        """The stored spelling of `key`, in any letter case."""
        found = [name for name in self.shapes if name.casefold() == key.casefold()]
        return key if key in self.shapes else found[0] if len(found) == 1 else None

    def choose(self, key: str | None, candidates: list[str], fix: str) -> str:
        """`key` if the user gave one, and otherwise the only candidate."""
        found = self.find(key) if key else candidates[0] if len(candidates) == 1 else None
        if found is not None:
            return found
        problem = f"has no array {key!r}" if key else "has no one array that is plainly meant"
        if list(self.shapes) == [""]:
            raise ValueError(f"{self.path} {problem}: a .npy file holds one array, with no name")
        raise ValueError(
            f"{self.path} {problem}: it holds {listing(list(self.shapes), 12) or 'nothing'}; {fix}"
        )

    def title(self, key: str) -> str:
        return f"{self.path}:{key}" if key else str(self.path)

    def read(self, key: str) -> Array:
        """The array under `key`: a read-only map of the file, unless it has to be unpacked."""
        entry = self._entries[key]
        if entry.dtype is None:
            raise ValueError(f"{self.title(key)} has a type that NumPy lacks: save it as float16")
        if entry.dtype.hasobject:
            raise ValueError(
                f"{self.title(key)} holds pickled Python objects, which can run code when loaded: "
                "save it again as array.astype('float32'), or .astype(str) for text labels"
            )
        count = math.prod(entry.shape)
        size = count * entry.dtype.itemsize
        if size == 0:
            with self._intact():
                return np.zeros(entry.shape, entry.dtype)
        if self._zipped:
            flat = gather(
                self._unzip(key, entry.dtype, count), entry.dtype, size, self._memory_limit
            )
        else:
            with self._intact():
                flat = np.memmap(self.path, entry.dtype, "r", entry.offset, (count,))
        if entry.bfloat:
            widened = ((part.astype(np.uint32) << 16).view(np.float32) for part in _parts(flat))
            flat = gather(widened, np.float32, 4 * count, self._memory_limit)
        with self._intact():
            return flat.reshape(entry.shape, order=entry.order)

    def _unzip(self, key: str, dtype: np.dtype[Any], count: int) -> Iterator[Array]:
        with self._intact(), zipfile.ZipFile(self.path) as archive:  # noqa: SIM117
            with archive.open(f"{key}.npy") as member:
                member.read(self._entries[key].offset)
                step = max(1, _BLOCK // dtype.itemsize)
                for start in range(0, count, step):
                    size = min(step, count - start)
                    yield np.frombuffer(member.read(size * dtype.itemsize), dtype, size)
                if member.read(1):  # the checksum is tested at the member's end
                    raise ValueError(f"{key} is longer than its header says")

    @contextmanager
    def _intact(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            if getattr(error, "errno", None) not in (None, errno.EINVAL):  # a seek to nowhere
                raise
            raise ValueError(
                f"{self.path} is damaged, cut short or not a {self.path.suffix} file ({error})"
            ) from error


def as_rows(array: Array, title: str, memory_limit: int) -> Array:
    """View (n, ...) numbers as (n, d). Only types that the engine cannot read are copied."""
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{title} should hold plain real numbers, but its type is {array.dtype}")
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"{title} has no samples: its shape is {array.shape}")
    # Column order does not matter to a distance, so flatten in the order of storage.
    order: Literal["C", "F"] = "C" if array.flags.c_contiguous else "F"
    if array.dtype not in _ENGINE_TYPES or not array.flags.aligned:
        parts = _parts(array.reshape(-1, order=order))
        array = gather(parts, np.float32, 4 * array.size, memory_limit).reshape(
            array.shape, order=order
        )
    return array.reshape((len(array), -1), order=order)


def _parts(flat: Array) -> Iterator[Array]:
    return (flat[start : start + _BLOCK] for start in range(0, len(flat), _BLOCK))


def _npy_entry(file: IO[bytes], length: int) -> _Entry:
    """From the header of a file of `length` bytes, which must hold all that it promises."""
    formats, head = np.lib.format, io.BytesIO(file.read(_LONGEST_HEADER))
    old = formats.read_magic(head) == (1, 0)
    read_header = formats.read_array_header_1_0 if old else formats.read_array_header_2_0
    shape, fortran, dtype = read_header(head)
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize > length - head.tell():
        raise ValueError(f"{length:,} bytes are too few for an array of shape {shape}")
    return _Entry(shape, dtype, "F" if fortran else "C", head.tell())


def _npz_entries(path: Path) -> dict[str, _Entry]:
    entries = {}
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith(".npy") and not name.startswith("__MACOSX/"):
                with archive.open(name) as member:
                    entries[name.removesuffix(".npy")] = _npy_entry(
                        member, archive.getinfo(name).file_size
                    )
    return entries


def _tensor_entries(path: Path) -> dict[str, _Entry]:
    from safetensors import SafetensorError, safe_open

    # The library checks the file, but it would copy each tensor: take the offsets and map them.
    try:
        with safe_open(path, "numpy") as tensors:
            keys = tensors.keys()
    except SafetensorError as error:
        raise ValueError(error) from error
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
    entries = {}
    for key in keys:
        kind, shape = header[key]["dtype"], tuple(header[key]["shape"])
        dtype = np.dtype(_TENSOR_TYPES[kind]) if kind in _TENSOR_TYPES else None
        offset = start + header[key]["data_offsets"][0]
        entries[key] = _Entry(shape, dtype, "C", offset, bfloat=kind == "BF16")
    return entries

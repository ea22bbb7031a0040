"""Settings and tables, such as a stream's state, in one safetensors file."""

from __future__ import annotations

import json
import os
import zlib
from typing import Any, NamedTuple

import numpy as np

from pycrust.selection import sealed
from pycrust.selection.summary import Table, packed, unpacked


class Format(NamedTuple):
    name: str
    version: str
    noun: str  # for messages

    @property
    def file(self) -> sealed.Format:
        return sealed.Format(*self, "numpy", ("format", "settings", "crc"), _crc)


_STREAM = Format("pycrust.StreamSelector", "1", "stream")


def write(
    path: str | os.PathLike[str],
    settings: dict[str, Any],
    tables: dict[str, Table],
    kind: Format = _STREAM,
) -> None:
    arrays = {
        f"{title}.{name}": packed(column) if name == "label" else np.ascontiguousarray(column)
        for title, table in tables.items()
        for name, column in table.items()
    }
    kind.file.write(path, arrays, json.dumps(settings))


def read(
    path: str | os.PathLike[str], kind: Format = _STREAM
) -> tuple[dict[str, Any], dict[str, Table]]:
    """The settings, and the tables that have columns."""
    arrays, text = kind.file.read(path)
    tables: dict[str, Table] = {}
    for key, column in arrays.items():
        title, name = key.split(".")
        tables.setdefault(title, {})[name] = unpacked(column) if name == "label" else column
    return json.loads(text), tables


def _crc(arrays: Table, settings: str) -> str:
    crc = zlib.crc32(settings.encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), crc)
        crc = zlib.crc32(array.ravel().data, crc)
    return f"{crc:08x}"

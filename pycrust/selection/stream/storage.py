"""The state of a stream, or of a replay buffer, in one safetensors file."""

from __future__ import annotations

import json
import os
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from pycrust.atomic import replacing
from pycrust.selection.summary import Table, packed, unpacked


class Format(NamedTuple):
    name: str
    version: str
    noun: str  # for messages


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
    text = json.dumps(settings)
    crc = _crc(text, arrays)
    header = {"format": kind.name, "version": kind.version, "settings": text, "crc": crc}
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save(arrays, header))


def read(
    path: str | os.PathLike[str], kind: Format = _STREAM
) -> tuple[dict[str, Any], dict[str, Table]]:
    """The settings, and the tables that have columns."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"cannot load a {kind.noun} from {path}: there is no such file")
    try:
        with safetensors.safe_open(os.fspath(path), "numpy") as file:
            header = file.metadata() or {}
            _check_format(path, header, kind)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not a saved {kind.noun}: {error}") from None
    if header.get("crc") != _crc(header.get("settings", ""), arrays):
        raise ValueError(f"{path} is damaged: its contents do not match their checksum")

    tables: dict[str, Table] = {}
    for key, column in arrays.items():
        title, name = key.split(".")
        tables.setdefault(title, {})[name] = unpacked(column) if name == "label" else column
    return json.loads(header["settings"]), tables


def _check_format(path: str | os.PathLike[str], header: dict[str, str], kind: Format) -> None:
    if header.get("format") != kind.name:
        raise ValueError(f"{path} is not a saved {kind.noun}")
    if header.get("version") != kind.version:
        raise ValueError(
            f"{path} has format version {header.get('version')}, "
            f"but this pycrust reads {kind.version}"
        )


def _crc(settings: str, arrays: Table) -> str:
    crc = zlib.crc32(settings.encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), crc)
        crc = zlib.crc32(array.ravel().data, crc)
    return f"{crc:08x}"

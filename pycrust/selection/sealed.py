"""Safetensors files that say what they hold, in which version, and whether they are whole."""

import json
import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from pycrust.atomic import replacing
from pycrust.selection.summary import Table, packed, unpacked

Tensors = dict[str, Any]


def _crc(arrays: Tensors, text: str) -> str:
    crc = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), crc)
        crc = zlib.crc32(array.ravel().data, crc)
    return f"{crc:08x}"


class Revisions(dict[Path, tuple[str, ...]]):
    """For each file that an object was loaded from or saved to, the checksums that it may replace.

    Checksums, unlike times and sizes, show every change. A file that is not listed is replaced
    whatever it holds.
    """

    def expect(self, path: str | os.PathLike[str], *checksums: str) -> None:
        """Let saves to `path` replace only these contents; with none, the file must be new."""
        self.update(dict.fromkeys(_names(path), checksums))

    def expected(self, path: str | os.PathLike[str]) -> tuple[str, ...] | None:
        return next((self[name] for name in _names(path) if name in self), None)


def _names(path: str | os.PathLike[str]) -> tuple[Path, Path]:
    """A file may be reached by another link, and a link may be pointed at another file."""
    return Path(path).resolve(), Path(path).absolute()


@dataclass(frozen=True)
class Format:
    """A kind of file, which holds named tensors and one text.

    Attributes:
        noun: what messages call its contents.
        library: "numpy" or "torch", for the tensors.
        fields: the header's names for the kind, the text and the checksum.
    """

    name: str
    version: str
    noun: str
    library: str = "numpy"
    fields: tuple[str, str, str] = ("format", "settings", "crc")
    checksum: Callable[[Tensors, str], str] = _crc

    def write(
        self, path: str | os.PathLike[str], tensors: Tensors, text: str, revisions: Revisions
    ) -> None:
        """Replace the file, unless that would erase what `revisions` has not seen."""
        checksum = self.checksum(tensors, text)
        header = dict(zip(self.fields, (self.name, text, checksum), strict=True))
        serialise = import_module(f"safetensors.{self.library}").save
        with replacing(path) as temporary:
            self.check_unchanged(path, revisions, checksum)
            temporary.write_bytes(serialise(tensors, header | {"version": self.version}))
            if (expected := revisions.expected(path)) is not None:
                revisions.expect(path, *expected, checksum)  # Ctrl-C may come after the rename
        revisions.expect(path, checksum)

    def check_unchanged(
        self, path: str | os.PathLike[str], revisions: Revisions, *also: str
    ) -> None:
        """Refuse a file that holds neither what `revisions` expects nor a checksum in `also`."""
        expected = revisions.expected(path)
        if expected is None or not os.path.isfile(path):
            return
        with open(path, "rb"):  # for an error that names the file and the cause
            pass
        try:
            with safe_open(os.fspath(path), "numpy") as file:
                found = (file.metadata() or {}).get(self.fields[2])
        except SafetensorError:
            found = None
        if found not in (*expected, *also):
            raise FileExistsError(
                f"{path} has changed since this {self.noun} last read or wrote it, and saving "
                "would erase that work: load the file again, or save to another path"
            )

    def read(self, path: str | os.PathLike[str], revisions: Revisions) -> tuple[Tensors, str]:
        """The tensors and the text. Torch's tensors lie in the mapped file."""
        if not os.path.isfile(path):
            raise FileNotFoundError(f"cannot load a {self.noun} from {path}: there is no such file")
        while True:
            with open(path, "rb") as opened:
                try:
                    tensors, text, checksum = self._read(path)
                except ValueError, RuntimeError:
                    # The header and the tensors are opened in turn, and a save may come between.
                    if os.path.samestat(os.fstat(opened.fileno()), os.stat(path)):
                        raise
                else:
                    revisions.expect(path, checksum)
                    return tensors, text

    def write_tables(
        self,
        path: str | os.PathLike[str],
        settings: dict[str, Any],
        tables: dict[str, Table],
        revisions: Revisions,
    ) -> None:
        arrays = {
            f"{title}.{name}": packed(column) if name == "label" else np.ascontiguousarray(column)
            for title, table in tables.items()
            for name, column in table.items()
        }
        self.write(path, arrays, json.dumps(settings), revisions)

    def read_tables(
        self, path: str | os.PathLike[str], revisions: Revisions
    ) -> tuple[dict[str, Any], dict[str, Table]]:
        """The settings, and the tables that have columns."""
        arrays, text = self.read(path, revisions)
        tables: dict[str, Table] = {}
        for key, column in arrays.items():
            title, name = key.split(".")
            tables.setdefault(title, {})[name] = unpacked(column) if name == "label" else column
        return json.loads(text), tables

    def _read(self, path: str | os.PathLike[str]) -> tuple[Tensors, str, str]:
        try:
            with safe_open(os.fspath(path), self.library) as file:
                header = file.metadata() or {}
                name, text, checksum = (header.get(field, "") for field in self.fields)
                self._check(path, name, header.get("version"))
                tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise ValueError(
                f"{path} is damaged, cut short or not a saved {self.noun} ({error})"
            ) from None
        if checksum != self.checksum(tensors, text):
            raise ValueError(f"{path} is damaged: its checksum does not match its contents")
        return tensors, text, checksum

    def _check(self, path: str | os.PathLike[str], name: str, version: str | None) -> None:
        if name != self.name:
            raise ValueError(f"{path} is not a saved {self.noun}")
        if version != self.version:
            raise ValueError(
                f"{path} has format version {version}, "
                f"but this pycrust reads version {self.version}"
            )

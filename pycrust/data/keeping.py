"""Read the list of samples that are chosen already."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pycrust.data import arrays, cells
from pycrust.data.columns import find_column
from pycrust.data.companions import for_second_file, split_source
from pycrust.data.layout import find_layout
from pycrust.data.samples import Array, Reading, Samples
from pycrust.data.table import all_rows
from pycrust.data.text import each_line, open_text

_HEADING = re.compile(r'(^|[,;\t|])[" ]*(index|path)[" ]*($|[,;\t|])', re.IGNORECASE)

Entries = Sequence[tuple[str, str]]  # where each stands, and its text


def read_keep(source: str, samples: Samples, reading: Reading) -> Array:
    """The rows that `source` lists: "3,17", or a file of indices or paths as `select` writes."""
    path, key = split_source(source)
    count, paths = len(samples.features), samples.names if samples.name_title == "path" else None
    if not os.path.exists(path) and re.fullmatch(r"\d+(\s*,\s*\d+)*", source):
        return _rows([("--keep", part) for part in source.split(",")], count, None)
    if path.suffix.lower() in arrays.SUFFIXES:
        file = arrays.ArrayFile(path, reading.memory_limit)
        named = [name for name in file.shapes if name == "indices"]
        kept = file.read(file.choose(key, named or list(file.shapes), f"pass --keep {path}:NAME"))
        return np.flatnonzero(kept) if kept.dtype == bool else kept
    if path.suffix.lower() == ".json":
        return _rows(_from_json(path, reading), count, None)
    if not (entries := _from_text(path, key, "path" if paths else "index", reading)):
        reading.note(f"{path} is empty, so no samples are kept.")
    return _rows(entries, count, paths)


def _from_json(path: Path, reading: Reading) -> Entries:
    with open_text(path, reading.encoding) as file:
        text = file.read(reading.memory_limit // 16)  # parsing takes many times the text's size
        if file.read(1):
            raise ValueError(f"--keep: {path} is too large for --memory-limit: give a .npy file")
    try:
        saved = json.loads(text)
        return [
            (str(path), str(i)) for i in (saved if isinstance(saved, list) else saved["indices"])
        ]
    except (ValueError, RecursionError) as error:
        raise ValueError(f"--keep: {path} is not valid JSON ({error})") from error
    except (LookupError, TypeError) as error:
        raise ValueError(f"--keep: {path} holds no list of indices") from error


def _from_text(path: Path, key: str | None, heading: str, reading: Reading) -> Entries:
    with open_text(path, reading.encoding) as file:
        entries = [(n, line.strip()) for n, line in enumerate(each_line(file), 1) if line.strip()]
    if entries and (key or any(_HEADING.search(entry) for _, entry in entries[:30])):
        layout = find_layout(path, replace(for_second_file(reading), header=True))
        column = find_column(layout, key or heading, "--keep")
        entries = [(line, row[column].strip()) for line, row in all_rows(layout)]
    return [(f"{path}, line {line}", entry) for line, entry in entries]


def _rows(entries: Entries, count: int, paths: list[str] | None) -> Array:
    places = {os.path.abspath(name): index for index, name in enumerate(paths or [])}
    rows = []
    for where, entry in entries:
        row = places.get(os.path.abspath(entry)) if paths else cells.number(entry, ".")
        if row is None or row % 1 or not 0 <= row < count:
            expected = "one of the images" if paths else f"an index below {count}"
            raise ValueError(f"{where}: {entry[:80]!r} is not {expected}")
        rows.append(int(row))
    return np.array(rows, np.int64)

"""Read the list of samples that are chosen already."""

import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pycrust.data import arrays, cells
from pycrust.data.columns import find_column
from pycrust.data.companions import for_second_file
from pycrust.data.kinds import ARRAYS, split_source
from pycrust.data.layout import find_layout
from pycrust.data.samples import Array, Reading, Samples
from pycrust.data.table import read_table
from pycrust.data.text import LONGEST_LINE, each_line, open_text

_HEADING = re.compile(r'(^|[,;\t|])[" ]*(index|path)[" ]*($|[,;\t|])', re.IGNORECASE)

Entries = Sequence[tuple[str, str]]  # where each stands, and its text
Saved = tuple[list[Any], list[Any]]  # indices, and perhaps paths


def read_keep(
    source: str, samples: Samples, reading: Reading, in_csv: Callable[[str], str] = str
) -> Array:
    """The rows that `source` lists: "3,17", or a file of indices or paths as `select` writes.

    `in_csv` spells a path as a table of results does.
    """
    path, key = split_source(source)
    count, paths = len(samples.features), samples.names if samples.name_title == "path" else None
    places = {
        os.path.abspath(spell(name)): row
        for spell in (in_csv, str)
        for row, name in enumerate(paths or [])
    }
    if not os.path.exists(path) and re.fullmatch(r"\d+(\s*,\s*\d+)*", source):
        return _rows([("--keep", part) for part in source.split(",")], count, {})
    if path.suffix.lower() not in (".json", *ARRAYS):
        if not (entries := _from_text(path, key, "path" if paths else "index", reading)):
            reading.note(f"{path} is empty, so no samples are kept.")
        return _rows(entries, count, places)
    is_json = path.suffix.lower() == ".json"
    indices, named = _from_json(path, reading) if is_json else _from_arrays(path, key, reading)
    # Indices shift as a folder gains images. Paths serve unless the folder has moved.
    if any(os.path.abspath(str(name)) in places for name in named):
        return _rows([(str(path), str(name)) for name in named], count, places)
    return _rows([(str(path), str(index)) for index in indices], count, {})


def _from_arrays(path: Path, key: str | None, reading: Reading) -> Saved:
    file = arrays.ArrayFile(path, reading.memory_limit)
    usual = ["indices"] if "indices" in file.shapes else list(file.shapes)
    kept = file.read(file.choose(key, usual, f"pass --keep {path}:NAME"))
    named = file.read("paths").ravel().tolist() if "paths" in file.shapes and not key else []
    return np.atleast_1d(np.flatnonzero(kept) if kept.dtype == bool else kept).tolist(), named


def _from_json(path: Path, reading: Reading) -> Saved:
    with open_text(path, reading.encoding) as file:
        text = file.read(max(LONGEST_LINE, reading.memory_limit // 16))  # parsing takes far more
        if file.read(1):
            raise ValueError(f"--keep: {path} is too large for --memory-limit: give a .npy file")
    try:
        saved = json.loads(text)
        saved = {"indices": saved} if isinstance(saved, list) else saved
        return list(saved["indices"]), list(saved.get("paths", []))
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
        table = read_table(layout, [], [column], reading)
        entries = list(zip(table.lines, map(str.strip, table.texts[column]), strict=True))
    return [(f"{path}, line {line}", entry) for line, entry in entries]


def _rows(entries: Entries, count: int, places: dict[str, int]) -> Array:
    rows = []
    for where, entry in entries:
        row = places.get(os.path.abspath(entry)) if places else cells.number(entry, ".")
        if row is None or row % 1 or not 0 <= row < count:
            expected = "one of the images" if places else f"an index below {count}"
            raise ValueError(f"{where}: {entry[:80]!r} is not {expected}")
        rows.append(int(row))
    return np.array(rows, np.int64)

"""Read a column of a second table, and give each sample its row: by name, or else by order."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import product, repeat
from pathlib import Path

import numpy as np

from pycrust.data import cells, naming
from pycrust.data.columns import find_column, label_columns
from pycrust.data.labels import PARSERS
from pycrust.data.layout import Layout, find_layout
from pycrust.data.samples import Array, Reading, listing
from pycrust.data.table import read_table

_NUMBERED = re.compile(r"0*(\d+?)(?:[.,]0+)?")

Columns = list[list[str]]


def read_column(
    path: Path, key: str | None, role: str, count: int, names: list[str] | None, reading: Reading
) -> Array:
    """The labels or weights of `count` samples, from the column `key` or the one that is meant."""
    layout, lines, columns = _read(path, key, count, reading)
    named = find_column(layout, key, f"--{role}") if key else None
    joinable = [c for c in range(layout.width) if c != named and layout.width > 1]
    matched, order = (
        _match(layout, {c: columns[c] for c in joinable}, names) if names else (None, None)
    )
    column = _value_column(layout, role, matched) if named is None else named
    if order is None and len(lines) != count:
        raise ValueError(
            f"--{role}: {path} has {len(lines):,} rows, but there are {count:,} samples"
        )
    if order is None and (names or any(naming.is_id(layout.name(c)) for c in joinable)):
        reading.note(f"Matched the rows of {path} to the samples by their order, not by ids.")
    values = PARSERS[role](columns[column], reading, layout.faults(lines, column))
    return values if order is None else values[order]


def _read(
    path: Path, key: str | None, count: int, reading: Reading
) -> tuple[Layout, Array, Columns]:
    """The table's layout, each row's line, and its columns."""
    layout = find_layout(path, replace(reading, header=False))
    table = read_table(layout, [], list(range(layout.width)), reading)
    lines, columns = table.lines, list(table.texts.values())
    top, below = [column[0] for column in columns], [column[1:] for column in columns]
    # With text in every column, only the user's word or the row count can reveal a header.
    unique = not any(cell in column for cell, column in zip(top, below, strict=True))
    titled = any(naming.is_label(cell) or naming.is_reserved(cell) for cell in top)
    worded = not any(map(cells.is_number, top))
    indexed = layout.width > 1 and not top[0] and len(lines) == count + 1  # by pandas
    if (unique and (titled or (worded and len(lines) != count))) or key in top or indexed:
        return replace(layout, header=[cells.clean(cell) for cell in top]), lines[1:], below
    return layout, lines, columns


def _value_column(layout: Layout, role: str, matched: int | None) -> int:
    others = [
        column
        for column in range(layout.width)
        if column != matched
        and not naming.is_id(layout.name(column))
        and (layout.name(column) or not layout.header or column > 0)
    ]
    named = {
        "labels": label_columns(layout),
        "weights": [column for column in others if "weight" in layout.name(column).lower()],
    }
    unclaimed = [c for c in others if not any(c in columns for columns in named.values())]
    for candidates in (named[role], unclaimed):
        if len(candidates) == 1:
            return candidates[0]
    titles = listing(layout.header or range(1, layout.width + 1))
    raise ValueError(f"{layout.path} has the columns {titles}: pass --{role} {layout.path}:COLUMN")


def _match(
    layout: Layout, columns: dict[int, list[str]], names: list[str]
) -> tuple[int | None, Array | None]:
    """The column that holds the samples' ids or file names, and the row for each sample."""
    problems = []
    for column, places, repeated, wanted in _pairings(layout, columns, names):
        rows = np.fromiter(map(places.get, wanted, repeat(-1)), np.int64, len(wanted))
        if 2 * (rows < 0).sum() > len(wanted):
            continue
        absent = [wanted[sample] for sample in np.flatnonzero(rows < 0)]
        if np.bincount(rows[rows >= 0]).max() > 1 or len(set(absent)) < len(absent):
            continue  # the samples themselves share names
        if repeated and (twice := [name for name in wanted if name in repeated]):
            problems.append(f"has several rows for {listing(twice, 3)}: keep one")
        elif absent:
            problems.append(f"has no row for {listing(absent, 3)}: add one")
        else:
            return column, rows
    if columns and os.path.isfile(names[0]):
        problems.append("needs a column that names each image once")
    if problems:
        raise ValueError(f"{layout.path} {problems[0]}")
    return None, None


def _pairings(
    layout: Layout, columns: dict[int, list[str]], names: list[str]
) -> Iterator[tuple[int, dict[str, int], set[str], list[str]]]:
    """Ways to join, the surest first: a column, its names' rows, its repeats, and the samples'."""
    for spell, column in product((_as_typed, _loosely), columns):
        if column in label_columns(layout):
            continue
        typed = spell(columns[column])
        places = dict(zip(typed, range(len(typed)), strict=True))
        repeats = enumerate(typed if len(places) < len(typed) else [])
        repeated = {name for row, name in repeats if places[name] != row}
        # Numbers that repeat may be classes that happen to look like ids.
        if not repeated or (layout.header and 2 * len(places) > len(typed)):
            for form in _forms(names):
                yield column, places, repeated, spell(form)


def _as_typed(names: list[str]) -> list[str]:
    text = "".join(names)
    if text.isascii() and "\\" not in text:
        return list(map(str.strip, names))
    return [cells.clean(name).replace("\\", "/") for name in names]


def _loosely(names: list[str]) -> list[str]:
    """Spreadsheets and pandas turn the id 007 into 7 or 7.0, and people change letter case."""
    return [
        number[1] if len(name) < 40 and (number := _NUMBERED.fullmatch(name)) else name
        for name in map(str.casefold, _as_typed(names))
    ]


def _forms(names: list[str]) -> Iterator[list[str]]:
    """The names, and those of files with fewer folders and without their suffix."""
    yield names
    if os.path.isfile(names[0]):
        parts = [Path(name).parts for name in names]
        for depth in range(1, max(map(len, parts))):
            yield ["/".join(part[-depth:]) for part in parts]
        yield [Path(name).stem for name in names]

"""Read the rows of a text table as float32, a few megabytes at a time.

NumPy's parser takes each block that it can vouch for. The csv module splits the others, whose
unusual cells are then read one by one, which also words the errors.
"""

from __future__ import annotations

import math
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, groupby, islice
from typing import Any, TextIO

import numpy as np

from pycrust.data import cells
from pycrust.data.layout import Layout, Record
from pycrust.data.samples import Array, Reading
from pycrust.data.scratch import gather
from pycrust.data.text import each_line, open_text, read_lines

_BLOCK_BYTES = 1 << 21
_CLUES = 20_000  # cells that settle the decimal mark
_LARGEST = float(np.finfo(np.float32).max)
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|average|mean):?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """(n, d) float32 `features`, some columns' `texts` as they stand, and each row's line."""

    features: Array
    texts: dict[int, list[str]]
    lines: Array


def read_table(layout: Layout, features: list[int], texts: list[int], reading: Reading) -> Table:
    """Read the columns `features`, given in rising order, and the columns `texts`."""
    parser = _Parser(layout, features, texts, reading)
    expected = 4 * len(features) * layout.expected_rows
    rows = gather(parser.blocks(), np.float32, expected, reading.memory_limit)
    rows = rows.reshape(-1, len(features))
    if parser.holes:
        _fill(rows)
        reading.note(f"Filled {parser.holes:,} missing cells with their columns' means.")
    _refuse_summary(layout, parser.last, rows)
    return Table(rows, parser.texts, np.concatenate(parser.lines))


def all_rows(layout: Layout) -> Iterator[Record]:
    with open_text(layout.path, layout.encoding) as file:
        lines = chain.from_iterable(iter(lambda: read_lines(file, _BLOCK_BYTES), []))
        yield from layout.rows(islice(lines, layout.skip, None), layout.skip)


class _Parser:
    def __init__(
        self, layout: Layout, features: list[int], texts: list[int], reading: Reading
    ) -> None:
        self.layout, self.features, self.fill = layout, features, reading.fill_missing
        self.texts: dict[int, list[str]] = {column: [] for column in texts}
        self.lines: list[Array] = []
        self.holes, self.progress = 0, reading.progress
        self.last = layout.sample[-1]
        # A column may be empty in the sample alone; its numbers must not go unnoticed.
        others = set(range(layout.width)) - set(features) - set(texts)
        guessed = not reading.columns and not reading.ignore
        self.empty = [column for column in others if guessed and not layout.values(column)]
        sample = (row[column] for _, row in layout.sample for column in features)
        clues = list(islice((cell for cell in sample if not cell.isdigit()), _CLUES))
        self.decimal, self.whole = reading.decimal or cells.decimal_mark(clues), not clues
        # Beside semicolons, 1.234 may be a thousand and more.
        self.points_are_decimal = self.decimal == "." or (
            self.decimal is None and layout.separator != ";"
        )

    def blocks(self) -> Iterator[Array]:
        line = self.layout.skip
        with open_text(self.layout.path, self.layout.encoding) as file:
            list(islice(each_line(file), line))
            while lines := read_lines(file, _BLOCK_BYTES):
                block = self._parse_lines(lines)
                if block is None:
                    records = self._split(lines, file, line)
                    block = self._parse_records(records)
                    self.lines.append(np.array([end for end, _ in records], np.int64))
                else:
                    records = list(self.layout.rows(lines[-1:], line + len(lines) - 1))
                    self.lines.append(line + 1 + np.arange(len(lines)))
                self.last = records[-1] if records else self.last
                line += len(lines)
                self.progress(min(line, self.layout.expected_rows), self.layout.expected_rows)
                yield block

    def _parse_lines(self, lines: list[str]) -> Array | None:
        """The block's features if its lines are all plain rows, and otherwise None."""
        separator, text = self.layout.separator, "".join(lines)
        if ' "' in text or lines[-1].count('"') % 2 or "\0" in text:
            return None
        if not self.points_are_decimal and "." in text:
            return None
        swapped = self.decimal == "," and separator != ","  # with no points, this can be undone
        if swapped:
            lines = [line.replace(",", ".") for line in lines]
        # Exports may close each row with separators.
        first = lines[0].rstrip("\n ")
        closing = len(first) - len(first.rstrip(separator))
        surplus = max(0, min(closing, first.count(separator) + 1 - self.layout.width))
        empty = [*self.empty, *range(self.layout.width, self.layout.width + surplus)]
        if (block := self._load(lines, {*self.texts, *empty}, self.layout.width + surplus)) is None:
            return None
        if not all(cells.is_missing(cell) for c in empty for cell in set(block[str(c)])):
            return None
        runs = [block[name] for name in block.dtype.fields if block[name].ndim == 2]
        if not np.isfinite(values := np.hstack(runs)).all():
            return None
        for column, texts in self.texts.items():
            found = block[str(column)].tolist()
            texts += map(sys.intern, [c.replace(".", ",") for c in found] if swapped else found)
        return values

    def _load(self, lines: list[str], texts: set[int], width: int) -> Any:
        """The lines as records of `width` cells, or None if any is not one."""
        blank = self.layout.separator == " "
        options: Any = {"delimiter": None if blank else self.layout.separator, "quotechar": '"'}
        # Whole numbers parse about twice as fast as floats.
        for number in ("i8", "f4") if self.whole else ("f4",):
            fields = _fields(width, self.features, number, texts)
            with suppress(ValueError, Warning), warnings.catch_warnings():
                warnings.simplefilter("error")  # old NumPy only warns as it truncates 1.5 to 1
                block = np.loadtxt(lines, fields, comments=None, ndmin=1, **options)
                if len(block) == len(lines):
                    return block
        self.whole = False
        return None

    def _split(self, lines: list[str], file: TextIO, before: int) -> list[Record]:
        """The rows that start in `lines`, which grows by the lines that the last of them needs."""

        def more() -> Iterator[str]:
            for line in each_line(file):
                lines.append(line)
                yield line

        end, records = before + len(lines), []
        for record in self.layout.rows(chain(lines.copy(), more()), before):
            records.append(record)
            if record[0] >= end:
                break
        return records

    def _parse_records(self, records: list[Record]) -> Array:
        for column, values in self.texts.items():
            values += (sys.intern(row[column]) for _, row in records)
        for column in self.empty:
            for line, row in records:
                if cells.is_number(row[column]):
                    raise self.layout.fault(
                        line,
                        column,
                        f"{row[column]!r} is the first value in a column that is empty above it; "
                        f"pass --ignore {self.layout.title(column)}",
                    )
        rows = chain.from_iterable(self._parse_row(*record) for record in records)
        return np.fromiter(rows, np.float32).reshape(-1, len(self.features))

    def _parse_row(self, line: int, row: list[str]) -> list[float]:
        typed = [row[column] for column in self.features]
        joined = "".join(typed)
        if "_" not in joined and (self.points_are_decimal or "." not in joined):
            pointed = [cell.replace(",", ".") for cell in typed] if self.decimal == "," else typed
            try:
                if math.hypot(*(values := list(map(float, pointed)))) <= _LARGEST:
                    return values
            except ValueError:
                pass
        return [self._parse_cell(line, column, row[column]) for column in self.features]

    def _parse_cell(self, line: int, column: int, cell: str) -> float:
        value = cells.number(cell, self.decimal or ".")
        unsure = self.decimal is None and ("," in cell or not self.points_are_decimal)
        two_faced = unsure and cells.is_two_faced(cell)
        if value is not None and abs(value) <= _LARGEST and not two_faced:
            return value
        ignore = f"--ignore {self.layout.title(column)}"
        if two_faced:
            problem = "may have a decimal or a thousands mark; pass --decimal point or comma"
        elif cells.is_missing(cell):
            if self.fill:
                self.holes += 1
                return math.nan
            problem = f"is a missing value; fill it in, or pass --fill-missing or {ignore}"
        elif value is not None or cell.strip().lower().lstrip("+-") in ("inf", "infinity"):
            problem = "is too large to measure a distance with; correct it"
        elif cells.is_number(cell):
            problem = "has another decimal mark than the rows above; correct it or pass --decimal"
        else:
            problem = f"is not a plain number; correct or delete it, or pass {ignore}"
        raise self.layout.fault(line, column, f"{cell[:40]!r} {problem}")


def _fields(width: int, features: list[int], number: str, texts: set[int]) -> list[Any]:
    """A row as a NumPy record: a field for each run of features and for each other column.

    A field has the name of its first column.
    """
    fields: list[Any] = []
    for is_feature, run in groupby(range(width), set(features).__contains__):
        columns = list(run)
        if is_feature:
            fields.append((str(columns[0]), number, (len(columns),)))
        else:
            fields += [(str(column), object if column in texts else "U1") for column in columns]
    return fields


def _fill(rows: Array) -> None:
    parts = np.array_split(rows, 1 + rows.nbytes // _BLOCK_BYTES)
    counts = np.sum([np.isfinite(part).sum(axis=0) for part in parts], axis=0)
    means = np.sum([np.nansum(part, axis=0, dtype=np.float64) for part in parts], axis=0) / counts
    for part in parts:
        np.copyto(part, means, where=np.isnan(part), casting="same_kind")


def _refuse_summary(layout: Layout, last: Record, rows: Array) -> None:
    """A row of totals would be picked as the most unusual sample."""
    line, row = last
    seen = {cell for _, other in layout.sample if other != row for cell in other[:2]}
    titled = any(_SUMMARY.fullmatch(cell.strip()) and cell not in seen for cell in row[:2])
    if not titled and len(rows) > 5 and rows.shape[1] > 1:
        sums = rows[:-1, :16].sum(axis=0, dtype=np.float64)
        titled = (abs(sums) > abs(rows[0, :16])).any() and np.allclose(sums, rows[-1, :16], 1e-4, 0)
    if titled:
        shown = layout.separator.join(row)[:40]
        raise ValueError(f"{layout.path}, line {line}: {shown!r} sums up the table; delete it")

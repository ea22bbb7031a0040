"""Read the rows of a text table as float32, a few megabytes at a time.

Blocks of plain rows are split natively, on several threads. The csv module splits the others.
Unusual cells are read one by one, which also words the errors.
"""

import io
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress, filterfalse, islice

import numpy as np

from pycrust.data import cells
from pycrust.data.ahead import Ahead
from pycrust.data.layout import Layout, Record
from pycrust.data.plain import Block, PlainReader
from pycrust.data.samples import Array, Reading
from pycrust.data.scratch import gather
from pycrust.data.text import each_line, open_text, read_block

_BLOCK_BYTES = 1 << 21
_CELLS_AT_ONCE = 1000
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
    lines = np.concatenate(parser.lines)
    rows = rows.reshape(len(lines), len(features))
    if reading.fill_missing and (holes := _fill(rows)):
        reading.note(f"Filled {holes:,} missing cells with their columns' means.")
    if features:
        _refuse_summary(layout, (lines[-1], parser.last), rows)
    return Table(rows, parser.texts, lines)


class _Parser:
    def __init__(
        self, layout: Layout, features: list[int], texts: list[int], reading: Reading
    ) -> None:
        self.layout, self.features, self.reading = layout, features, reading
        self.texts: dict[int, list[str]] = {column: [] for column in texts}
        self.wanted = list(map(set(features).__contains__, range(layout.width)))
        self.lines: list[Array] = []
        self.last: list[str] = []
        # A column may be empty in the sample alone; its numbers must not go unnoticed.
        others = set(range(layout.width)) - set(features) - set(texts)
        guessed = features and not reading.columns and not reading.ignore
        self.empty = [column for column in others if guessed and not layout.values(column)]
        sample = (row[column] for _, row in layout.sample for column in features)
        clues = islice(filterfalse(str.isdigit, sample), _CLUES)
        self.decimal = reading.decimal or cells.decimal_mark(clues)
        # Beside semicolons, 1.234 may be a thousand and more.
        self.points_are_decimal = self.decimal == "." or (
            self.decimal is None and layout.separator != ";"
        )

    def blocks(self) -> Iterator[Array]:
        line, expected = self.layout.skip, self.layout.expected_rows
        with open_text(self.layout.path, self.layout.encoding) as file:
            list(islice(each_line(file), line))
            # Each block pays for every column, so a wide table's are longer.
            times = min(self.layout.width // 2000, self.reading.memory_limit >> 28)
            texts = iter(partial(read_block, file, _BLOCK_BYTES * max(1, times)), "")
            with closing(Ahead(texts, self._plain_reader(), self.reading.threads)) as ahead:
                for text, block in ahead:
                    if block is None:
                        with closing(ahead.lines()) as more:
                            block = self._parse_block(text, more, line)
                    for column, values in self.texts.items():
                        values += block.texts[column]
                    self.lines.append(line + block.lines)
                    self.last, line = block.last or self.last, line + block.height
                    self.reading.progress(min(line, expected), expected)
                    yield block.features

    def _plain_reader(self) -> PlainReader:
        decimal = "." if self.points_are_decimal else self.decimal
        numbers = partial(self._parse_cells, where=lambda _: (0, 0))
        return PlainReader(self.layout, self.features, [*self.texts], self.empty, decimal, numbers)

    def _parse_block(self, text: str, more: Iterable[str], before: int) -> Block:
        """The rows that start in `text`. The last of them may go on into `more` lines."""
        lines = io.StringIO(text).readlines()
        rows = _until(self.layout.rows(chain(lines, more), before), before + len(lines))
        values, ends, last = [np.empty(0, np.float32)], [], []
        texts: dict[int, list[str]] = {column: [] for column in self.texts}
        # A few rows at a time stay in the cache, and are gone before the collector walks them.
        while records := list(islice(rows, 1 + _CELLS_AT_ONCE // self.layout.width)):
            self._refuse_late_values(records)
            values.append(self._parse_rows(records))
            for column, found in texts.items():
                found += [sys.intern(row[column]) for _, row in records]
            ends += [end - before for end, _ in records]
            last = records[-1][1]
        height = max([len(lines), *ends[-1:]])
        return Block(np.concatenate(values), texts, np.array(ends, np.int64), height, last)

    def _refuse_late_values(self, records: list[Record]) -> None:
        for column in self.empty:
            for line, row in records:
                if cells.is_number(row[column]):
                    raise self.layout.fault(
                        line,
                        column,
                        f"{row[column]!r} is the first value in a column that is empty above it; "
                        f"pass --ignore {self.layout.title(column)}",
                    )

    def _parse_rows(self, records: list[Record]) -> Array:
        """The features, flat."""

        def where(place: int) -> tuple[int, int]:
            row, column = divmod(place, len(self.features))
            return records[row][0], self.features[column]

        typed = chain.from_iterable(compress(row, self.wanted) for _, row in records)
        return self._parse_cells(list(typed), where)

    def _parse_cells(self, typed: list[str], where: Callable[[int], tuple[int, int]]) -> Array:
        """Only the cells that `float` cannot vouch for are read one by one."""
        values = _floats(typed, self.decimal == ",", self.points_are_decimal)
        for place in np.flatnonzero(~(abs(values) <= _LARGEST)).tolist():
            values[place] = self._parse_cell(*where(place), typed[place])
        return values.astype(np.float32)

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
            if self.reading.fill_missing:
                return math.nan
            problem = f"is a missing value; fill it in, or pass --fill-missing or {ignore}"
        elif value is not None or cell.strip().lower().lstrip("+-") in ("inf", "infinity"):
            problem = "is too large to measure a distance with; correct it"
        elif cells.is_number(cell):
            problem = "has another decimal mark than the rows above; correct it or pass --decimal"
        else:
            problem = f"is not a plain number; correct or delete it, or pass {ignore}"
        raise self.layout.fault(line, column, f"{cell[:40]!r} {problem}")


def _floats(typed: list[str], commas: bool, points: bool) -> Array:
    """The cells as doubles, or as NaN. `commas` and `points` say which marks are decimal."""
    joined = "\0".join(typed)
    plain = joined.replace("_", "?")  # `float` would take 1_0 for ten
    plain = plain if points else plain.replace(".", "?")
    plain = plain.replace(",", ".") if commas else plain
    rest = iter(typed if plain == joined else plain.split("\0"))
    values: list[float] = []
    while len(values) < len(typed):
        try:
            values.extend(map(float, rest))
        except ValueError:  # what came before the cell is kept
            values.append(math.nan)
    return np.fromiter(values, np.float64, len(values))


def _until(records: Iterable[Record], line: int) -> Iterator[Record]:
    """Up to the first that reaches `line`, without a look at the next."""
    for record in records:
        yield record
        if record[0] >= line:
            return


def _fill(rows: Array) -> int:
    """Put each column's mean in the place of its NaNs, and count them."""
    parts = np.array_split(rows, 1 + rows.nbytes // _BLOCK_BYTES)
    counts = np.sum([np.isfinite(part).sum(axis=0) for part in parts], axis=0)
    means = np.sum([np.nansum(part, axis=0, dtype=np.float64) for part in parts], axis=0) / counts
    for part in parts:
        np.copyto(part, means, where=np.isnan(part), casting="same_kind")
    return int(rows.size - counts.sum())


def _refuse_summary(layout: Layout, last: Record, rows: Array) -> None:
    """A row of totals would be picked as the most unusual sample."""
    line, row = last
    seen = {cell for _, other in layout.sample if other != row for cell in other[:2]}
    titled = any(_SUMMARY.fullmatch(cell.strip()) and cell not in seen for cell in row[:2])
    if not titled and len(rows) > 5 and rows.shape[1] > 1:
        sums = rows[:-1, :16].sum(axis=0, dtype=np.float64)
        grown = bool((abs(sums) > abs(rows[0, :16])).any())
        titled = grown and np.allclose(sums, rows[-1, :16], 1e-4, 0)
    if titled:
        shown = layout.separator.join(row)[:40]
        raise ValueError(f"{layout.path}, line {line}: {shown!r} sums up the table; delete it")

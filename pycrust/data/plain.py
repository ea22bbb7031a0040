"""Read a block of a table's lines with Arrow, if they are all plain rows.

Arrow, of the `tables` extra, is several times as fast as the csv module and `float`, and releases
the GIL. Whatever it might read otherwise than they do is declined.
"""

from __future__ import annotations

import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from pycrust.data import cells
from pycrust.data.layout import Layout
from pycrust.data.samples import Array

# A block with fewer characters does not repay the import, nor one with fewer rows Arrow's set-up
# of each column.
_FEWEST_CHARACTERS, _FEWEST_ROWS = 100_000, 20
_GAPS = [spell(word) for word in [*cells.MISSING, "NaN"] for spell in (str, str.upper, str.title)]


@dataclass(frozen=True)
class Block:
    """Rows that stand on `height` lines: `lines` counts from the first of those, as 1."""

    features: Array
    texts: dict[int, list[str]]
    lines: Array
    height: int
    last: list[str]  # the cells of the last row


@dataclass(frozen=True)
class PlainReader:
    """Reads the columns `features`, `texts` and `ids`, and sees that those in `empty` are.

    Equal cells of `texts` share a string, which would not pay for `ids`. The features in
    `spelled`, such as True or 1'000, go through `number`, each spelling once.
    `decimal` is None where any mark would be unclear. With `fill`, a missing number is NaN.
    """

    layout: Layout
    features: list[int]
    texts: list[int]
    ids: list[int]
    empty: list[int]
    spelled: list[int]
    number: Callable[[str], float]
    decimal: str | None
    fill: bool

    def __call__(self, text: str) -> Block | None:
        try:
            _decline(len(text) < _FEWEST_CHARACTERS or not find_spec("pyarrow"))
            return self._read(self._encoded(text))
        except ValueError:  # the csv module's turn, which also words any error
            return None

    def _encoded(self, text: str) -> bytes:
        separator, quoted = self.layout.separator, '"' in text
        _decline("\0" in text or text.startswith((' "', "\ufeff")))
        # To Arrow, a quote after padding is a plain character.
        _decline(quoted and re.search(rf' "(?<=[{re.escape(separator)}\n ] ")', text))
        data = (text if text.endswith("\n") else text + "\n").encode()
        if separator != " ":
            return data
        squeezed = _squeezed(data)
        _decline(quoted and squeezed != data)
        return squeezed

    def _read(self, data: bytes) -> Block:
        separator, width = self.layout.separator, self.layout.width
        ends, lines, height = _row_ends(np.frombuffer(data, np.uint8), ord(separator), width)
        _decline(len(lines) < _FEWEST_ROWS)
        # Exports may close each row with separators.
        first = data[: ends[0]].decode().strip("\n ")
        closing = len(first) - len(first.rstrip(separator))
        surplus = max(0, min(closing, first.count(separator) + 1 - width))
        empty = [*self.empty, *range(width, width + surplus)]
        batch = self._parse(data, width + surplus, {*self.texts, *self.spelled, *empty})
        _decline(batch.num_rows != len(lines))
        for column in empty:
            _decline(not all(map(cells.is_missing, batch[str(column)].dictionary.to_pylist())))
        texts = {column: _each(batch[str(column)], str, object).tolist() for column in self.texts}
        texts |= {column: batch[str(column)].to_pylist() for column in self.ids}
        if not self.features:  # where no number fails on an empty row or a comment
            _decline(not any(all(map(str.strip, column)) for column in texts.values()))
            _decline(width == 1 and (b"# " in data or b"```" in data))
        tail = io.StringIO(data[ends[-2] + 1 : ends[-1] + 1].decode())
        last = [row for _, row in self.layout.rows(tail, 0)]
        _decline(len(last) != 1)
        return Block(self._numbers(batch), texts, lines, height, last[0])

    def _parse(self, data: bytes, width: int, texts: set[int]) -> Any:
        import pyarrow as pa  # type: ignore[import-untyped]
        from pyarrow import csv

        # Doubles, since rounding straight to float32 would now and then differ from `float`.
        types = dict.fromkeys(map(str, self.features), pa.float64())
        types |= dict.fromkeys(map(str, texts), pa.dictionary(pa.int32(), pa.string()))
        types |= dict.fromkeys(map(str, self.ids), pa.string())
        names = list(map(str, range(width)))
        (batch,) = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            csv.ParseOptions(delimiter=self.layout.separator, newlines_in_values=True),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                include_columns=list(types),
                decimal_point=self.decimal or "\n",  # which no number holds
                null_values=_GAPS if self.fill else [],
            ),
        ).to_batches()
        return batch

    def _numbers(self, batch: Any) -> Array:
        """The features are the batch's first columns."""
        values = np.empty((batch.num_rows, 0), np.float32)
        places = np.searchsorted(self.features, self.spelled)
        if plain := np.delete(np.arange(len(self.features)), places).tolist():
            doubles = batch.select(plain).to_tensor(null_to_nan=True).to_numpy()
            with np.errstate(over="ignore"):
                values = doubles.astype(np.float32)
        if self.spelled:
            spelled = [_each(batch[str(c)], self.number, np.float32) for c in self.spelled]
            values = np.insert(values, places - np.arange(len(places)), np.stack(spelled, 1), 1)
        if not np.isfinite(values).all():  # a row with no number at all may be an empty one
            _decline(not self.fill or np.isinf(values).any() or np.isnan(values).all(1).any())
        return values


def _decline(unusual: object) -> None:
    if unusual:
        raise ValueError("not a plain block")


def _squeezed(data: bytes) -> bytes:
    """With one space for each run of blanks, and none at either end of a line."""
    raw = np.frombuffer(b"\n" + data.replace(b"\t", b" "), np.uint8)
    for step, marks in ((-1, b" \n"), (1, b"\n")):
        beside = np.roll(raw, -step)
        spare = (raw == ord(" ")) & np.logical_or.reduce([beside == mark for mark in marks])
        raw = raw[~spare] if spare.any() else raw
    return raw[1:].tobytes()


def _row_ends(raw: Array, separator: int, width: int) -> tuple[Array, Array, int]:
    """The place and the line at which each row ends, which Arrow does not tell; and the lines."""
    breaks, quotes = (np.flatnonzero(raw == ord(mark)) for mark in '\n"')
    _decline(len(quotes) % 2)
    quoted = quotes.searchsorted(breaks) % 2 == 1
    if quoted.any():  # a quote that was left open swallows whole rows
        marks = np.flatnonzero(raw == separator)
        inside = breaks.searchsorted(marks[quotes.searchsorted(marks) % 2 == 1])
        _decline((np.bincount(inside, minlength=len(breaks))[1:][quoted[:-1]] >= width - 1).any())
    rows = np.flatnonzero(~quoted & (np.diff(breaks, prepend=-1) > 1))
    return breaks[rows], rows + 1, len(breaks)


def _each(column: Any, convert: Callable[[str], object], dtype: Any) -> Array:
    """A column that Arrow holds as its distinct texts, and each row's place among them."""
    distinct: Array = np.fromiter(map(convert, column.dictionary.to_pylist()), dtype)
    return distinct[np.frombuffer(column.indices.buffers()[1], np.int32, len(column))]

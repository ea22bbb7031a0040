"""Read a block of a table's lines natively, if they are all plain rows.

That is many times as fast as the csv module and `float`, and releases the GIL. Whatever it might
read otherwise than they do is declined.
"""

import io
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pycrust import _core
from pycrust.data import cells
from pycrust.data.layout import Layout
from pycrust.data.samples import Array


@dataclass(frozen=True)
class Block:
    """Rows that stand on `height` lines: `lines` counts from the first of those, as 1."""

    features: Array
    texts: dict[int, list[str]]
    lines: Array
    height: int
    last: list[str]  # the cells of the last row


class PlainReader:
    """Reads the columns `features` and `texts`, and sees that those in `empty` are.

    `decimal` is None where any mark would be unclear. Features that are not plain numbers, such as
    True, 1'000 or a gap, go through `numbers`.
    """

    def __init__(
        self,
        layout: Layout,
        features: list[int],
        texts: list[int],
        empty: list[int],
        decimal: str | None,
        numbers: Callable[[list[str]], Array],
    ) -> None:
        self._layout, self._numbers = layout, numbers
        self._width, self._empty = len(features), empty
        self._texts = sorted({*texts, *empty})
        roles = np.zeros(layout.width, np.uint8)
        roles[features] += 1
        roles[self._texts] += 2
        letters = np.frombuffer(b"-ntb", np.uint8)[roles].tobytes()  # as in csrc/text/rows.h
        self._form = layout.separator, decimal or "\0", letters

    def __call__(self, text: str) -> Block | None:
        try:
            return self._read((text if text.endswith("\n") else text + "\n").encode())
        except ValueError:  # the csv module's turn, which also words any error
            return None

    def _read(self, data: bytes) -> Block | None:
        split = self._layout.separator.isascii() and _core.split_rows(data, *self._form)
        if not split:
            return None
        values, words, codes, odd, lines, height, last = split
        by_code = np.array(words, object)
        if len(odd):
            spellings, which = np.unique(odd[1::2], return_inverse=True)
            values[odd[::2]] = self._numbers(by_code[spellings].tolist())[which]
        features = values.reshape(len(lines), self._width)
        by_column = codes.reshape(len(lines), len(self._texts)).T
        texts = dict(zip(self._texts, by_code[by_column].tolist(), strict=True))
        if any(cells.present(set(texts.pop(column))) for column in self._empty):
            return None
        # The csv module's reader passes over a row of quotes or of unusual blanks, and trims those
        # off a line that blanks separate.
        if self._width:
            unsure = bool(len(odd) and np.isnan(features).all(1).any())
        else:
            unsure = not any(all(map(str.strip, column)) for column in texts.values())
        if unsure or (self._layout.separator == " " and words != list(map(str.strip, words))):
            return None
        tail = [row for _, row in self._layout.rows(io.StringIO(data[last:].decode()), 0)]
        return Block(features, texts, lines.astype(np.int64), height, tail[0] if tail else [])

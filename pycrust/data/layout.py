"""Find a text table's separator, header and first row from its opening lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise, zip_longest
from pathlib import Path

from pycrust.data import cells, naming
from pycrust.data.samples import Array, Fault, Reading
from pycrust.data.text import LONGEST_LINE, open_text, read_lines

_SEPARATORS = "\t;|,"  # in order of preference: a comma may also be a decimal mark
_HEAD_LINES, _HEAD_BYTES, _HEAD_CELLS = 1000, 1 << 20, 20_000
_MOST_COLUMNS = 1_000_000

Record = tuple[int, list[str]]  # the number of a row's last line, and its cells


@dataclass
class Layout:
    """Where a table's rows are, and a sample of them, padded to `width` cells."""

    path: Path
    encoding: str
    separator: str  # " " stands for any run of blanks
    width: int
    header: list[str] | None
    skip: int  # lines above the first row
    sample: list[Record]
    expected_rows: int

    def name(self, column: int) -> str:
        return self.header[column] if self.header else ""

    def title(self, column: int) -> str:
        """The column as a message names it, and as an option takes it."""
        return repr(self.name(column)) if self.name(column) else str(column + 1)

    def values(self, column: int) -> list[str]:
        """The sample's cells in `column` that are not missing."""
        return cells.present(self._columns[column])

    @cached_property
    def _columns(self) -> list[tuple[str, ...]]:
        return list(zip(*(row for _, row in self.sample), strict=True))

    def fault(self, line: int, column: int, problem: str) -> ValueError:
        return ValueError(f"{self.path}, line {line}, column {self.title(column)}: {problem}")

    def faults(self, lines: Sequence[int] | Array, column: int) -> Fault:
        """Words the errors of a column whose rows stand on `lines`."""
        return lambda index, problem: self.fault(lines[index], column, problem)

    def rows(self, lines: Iterable[str], before: int) -> Iterator[Record]:
        """The data rows in `lines`, which follow line number `before`."""
        for line, row in _records(self.path, lines, self.separator, before):
            if self.width == 1 and row[0].startswith(("# ", "```")):
                continue
            if len(row) != self.width:
                if _is_comment(row):
                    continue
                if _filled(row) > self.width:
                    raise ValueError(
                        f"{self.path}, line {line}: {_filled(row)} cells where the table has "
                        f"{self.width}, the last being {row[_filled(row) - 1][:40]!r}; put quotes "
                        f"around cells that hold a {self.separator!r}, or pass --separator"
                    )
                row = (row + [""] * self.width)[: self.width]
            yield line, row


def find_layout(path: Path, reading: Reading) -> Layout:
    """Read the opening lines of `path` and lay the table out, or say what is unclear."""
    with open_text(path, reading.encoding) as file:
        lines = read_lines(file, _HEAD_BYTES, _HEAD_LINES)
        if len(lines) < 30:  # the rows of a very wide table
            lines += read_lines(file, LONGEST_LINE, 30 - len(lines))
    long = [line for line in lines if len(line) >= _MOST_COLUMNS]
    if any(line.count(mark) >= _MOST_COLUMNS for line in long for mark in _SEPARATORS + " "):
        raise ValueError(f"{path} has over {_MOST_COLUMNS:,} columns: save it as a .npy file")
    hint = re.fullmatch(r'"?sep=(.)"?\s*', lines[0]) if lines else None
    separator = reading.separator or (hint[1] if hint else _sniff(lines))
    if hint:
        lines[0] = "\n"
    records = list(_records(path, _whole_rows(lines), separator, 0))
    widths = Counter(_filled(row) for _, row in records if not _is_comment(row))
    widths = widths or Counter(_filled(row) for _, row in records)
    if not widths:
        raise ValueError(f"{path} is empty")
    usual = max(widths, key=lambda width: (widths[width], width))
    records = records[: max(30, _HEAD_CELLS // usual)]

    top = _find_top(records, usual)
    (line, first), below = records[top], [row for _, row in records[top + 1 :]]
    has_header = reading.header
    if has_header is None:
        has_header = _is_header(first, below)
    if has_header is None:
        raise ValueError(
            f"{path}, line {line}: cannot tell whether {separator.join(first)[:60]!r} is a header "
            "or a sample; pass --header or --no-header"
        )
    header = _column_names(first, below, usual, f"{path}, line {line}") if has_header else None
    width = len(header) if header else max(usual, _filled(first))
    # A cell may span lines, so a row starts after the end of the one before it.
    skip = line if has_header else records[top - 1][0] if top else int(bool(hint))
    if titles := [row for _, row in records[:top] if not _is_comment(row)]:
        reading.note(f"Passed over {titles[0][0][:40]!r} and all else above line {line} of {path}.")
    size = max(1, sum(map(len, lines)) // len(lines))
    layout = Layout(path, reading.encoding, separator, width, header, skip, [], 0)
    layout.sample = list(islice(layout.rows(_whole_rows(lines)[skip:], skip), len(records)))
    layout.expected_rows = path.stat().st_size // size
    if not layout.sample:
        raise ValueError(f"{path} has a header on line {line}, but no rows below it")
    return layout


def _whole_rows(lines: list[str]) -> list[str]:
    """`lines` without a last row that the sample has cut off inside a quoted cell."""
    quotes, end = 0, len(lines)
    if len(lines) >= 30 or sum(map(len, lines)) > LONGEST_LINE:
        for count, line in enumerate(lines, 1):
            quotes += line.count('"')
            if quotes % 2 == 0 and count > len(lines) // 2:
                end = count
    return lines[:end]


def _sniff(lines: list[str]) -> str:
    # Quoted text says nothing about the separator, and titles come first.
    bare = [line for line in re.sub(r'"[^"]*"', "x", "".join(lines)).split("\n") if line.strip()]
    bare = bare[len(bare) // 2 :][:20]
    if bare and len(bare[0]) > 2000:
        bare = bare[:4]
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff(re.sub("['\"]", "", "\n".join(bare)), _SEPARATORS).delimiter
    except csv.Error:  # ragged rows, blanks as separators, or a single column
        pass
    for mark in _SEPARATORS:
        if 2 * sum(mark in line for line in bare) > len(bare):
            return mark
    spaced = sum(sum(map(cells.is_number, line.split()[:9])) > 1 for line in bare)
    return " " if 2 * spaced > len(bare) else ","


def _records(path: Path, lines: Iterable[str], separator: str, before: int) -> Iterator[Record]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip().removeprefix("# ") + "\n" for line in lines)
    # Fixed-width exports pad text with NULs.
    lines = (line.replace("\0", "") for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = before + 1
    try:
        for row in reader:
            end = before + reader.line_num
            if end > start and any(_swallows_rows(cell, separator, len(row)) for cell in row):
                raise csv.Error("a cell runs over the rows below it")
            if any(map(str.strip, row)):
                yield end, row
            start = end + 1
    except csv.Error as error:
        raise ValueError(f'{path}, line {start}: {error}; close its quote (")') from error


def _swallows_rows(cell: str, separator: str, width: int) -> bool:
    """Whether a quoted cell holds lines that are rows of numbers in their own right."""
    if separator not in cell:
        return False
    rows = (line.split(separator) for line in cell.split("\n")[1:])
    return any(len(row) >= max(width, 2) and any(map(cells.is_number, row)) for row in rows)


def _filled(row: list[str]) -> int:
    """The number of cells up to the last that is not blank."""
    return next((count for count in range(len(row), 0, -1) if row[count - 1].strip()), 0)


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith(("# ", "##", "```")) or (row[0].startswith("#") and len(row) == 1)


def _find_top(records: list[Record], width: int) -> int:
    """The position of the header or, failing that, of the first row: titles are shorter."""
    if width == 1:  # nothing is shorter, so only a heading marks the end of the titles
        starts = [row[0] for _, row in records]
        for position, cell in enumerate(starts[:5]):
            if naming.is_label(cell) and starts.count(cell) == 1 and " " not in cell.strip():
                return position
    for position, (_, row) in enumerate(records[:30]):
        count = sum(bool(cell.strip()) for cell in row)
        numeric = cells.is_number(row[0]) or 2 * sum(map(cells.is_number, row)) > count
        if _is_comment(row) and (_filled(row) != width or width == 1):
            continue
        if numeric and len(row) >= width:
            return position
        if count >= width - 1 and (count > 1 or len(row) >= width):
            below = records[position + 1][1] if position + 1 < len(records) else []
            fuller = sum(bool(cell.strip()) for cell in below) > count
            if not fuller or any(map(cells.is_number, below)):
                return position
        elif count > width / 2 and not any(map(cells.is_number, row)) and len(row) >= width:
            return position  # a header that leaves some columns unnamed
    return 0


def _is_header(first: list[str], below: list[list[str]]) -> bool | None:
    """Whether `first` names the columns of the rows `below`, or None if it could be either."""
    reserved = [column for column, cell in enumerate(first) if naming.is_reserved(cell)]
    if reserved and not any(row[c : c + 1] == [first[c]] for row in below for c in reserved):
        return True
    below = [row for row in below[:20] if not _is_comment(row)]
    if not below:
        return not any(map(cells.is_number, first))
    columns = islice(zip_longest(*below, fillvalue=""), len(first))
    numeric = [
        column
        for column, values in enumerate(columns)
        if cells.has_quantities(values, len(below) // 2 + 1)
    ]
    tops = [first[column] for column in numeric]
    words = [cell for cell in tops if not cells.is_number(cell) and not cells.is_missing(cell)]
    numbers = [value for cell in tops if (value := cells.number(cell, ".")) is not None]
    if words and not all(map(cells.is_quantity, words)) and len(words) >= len(numbers):
        return True if len(words) > 1 or not numbers else None
    # Numbers can be names too: pandas counts its columns, and people use years or wavelengths.
    if _counts_up(numbers) and not all(_counts_up(_numbers(row, numeric)) for row in below[:3]):
        fractions = any(value % 1 for row in below for value in _numbers(row, numeric))
        counted = numbers[0] == 0 and numbers[-1] == len(numbers) - 1
        if len(numbers) >= 5 or (counted and (fractions or not first[0].strip())):
            return True
        if len(numbers) >= 3 or fractions:
            return None
    return None if words and not all(map(cells.is_quantity, words)) else False


def _numbers(row: list[str], columns: list[int]) -> list[float]:
    found = (
        cells.number(row[column], ".") or cells.number(row[column], ",") or 0.0
        for column in columns
        if column < len(row)
    )
    return list(found)


def _counts_up(values: list[float]) -> bool:
    steps = {b - a for a, b in pairwise(values)}
    even = len(steps) == 1 and min(steps) > 0 and not any(value % 1 for value in values)
    return even and (len(values) > 2 or values == [0, 1])


def _column_names(first: list[str], below: list[list[str]], usual: int, where: str) -> list[str]:
    names = [cells.clean(cell) for cell in first]
    names[0] = names[0].removeprefix("# ")  # numpy.savetxt writes its header as a comment
    if len(names) == usual - 1:
        starts = [row[0] for row in below]
        if len(set(starts)) == len(starts) and not any("." in cell for cell in starts):
            return ["", *names]  # R leaves its row names without a heading
    if len(names) < usual:
        raise ValueError(
            f"{where}: the header has {len(names)} names, but the rows have {usual} cells; add "
            "the missing names, put quotes around numbers with a comma, or pass --separator"
        )
    return names[: max(usual, _filled(names))]

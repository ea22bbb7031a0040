"""Decide which columns of a table are features."""

import re
from collections import defaultdict
from fnmatch import fnmatchcase
from itertools import pairwise

import numpy as np

from pycrust.data import cells, naming
from pycrust.data.layout import Layout
from pycrust.data.samples import Array, Reading, listing

_DISTINCT_ROWS = 25  # fewer whole numbers than this may well differ by chance


def find_column(layout: Layout, name: str, option: str) -> int:
    """The one column that `name` stands for: its heading, "first", "last" or its place from 1."""
    found = _match(layout, name, option)
    if len(found) > 1:
        places = listing([column + 1 for column in found])
        raise ValueError(f"{option} {name} matches columns {places} of {layout.path}: name one")
    return found[0]


def label_columns(layout: Layout) -> list[int]:
    """The columns whose headings announce labels."""
    names = layout.header or []
    return [column for column, name in enumerate(names) if naming.is_label(name, names)]


def choose_features(
    layout: Layout, taken: list[int], reading: Reading
) -> tuple[list[int], int | None]:
    """The feature columns, and the column that names the rows if there is one.

    `taken` holds the columns that already serve as labels or weights. Whatever else is left out
    without the user's say is reported.
    """
    wanted = _match_all(layout, reading.columns or "*", "--columns")
    unwanted = _match_all(layout, reading.ignore, "--ignore") if reading.ignore else set()
    labels = label_columns(layout)
    features, left_out, names = [], defaultdict(list), None
    for column in sorted(wanted - unwanted - set(taken)):
        reason = _why_not(layout, column, guess=not reading.columns, labelled=column in labels)
        if reason is None:
            features.append(column)
            continue
        if reason == "ids" and names is None:
            names = column
        if layout.name(column) or reason != "empty":
            left_out[reason].append(layout.name(column) or column + 1)
    if names is None and 0 not in (*features[:1], *taken, *labels):
        # Under any heading: a second table must be joined on it, and not by order.
        first = layout.values(0)
        names = 0 if _may_name_rows(layout, first) and not any(map(_is_fraction, first)) else None
    report = "; ".join(f"{listing(titles)} ({reason})" for reason, titles in left_out.items())
    if not features:
        raise ValueError(
            f"{layout.path} has no columns to use as features"
            + (f": left out {report}" if report else "")
            + "; if that is wrong, pass --columns or --separator"
        )
    if report:
        reading.note(f"Not features: {report}.")
    return features, names


def refuse_unnamed_labels(layout: Layout, features: list[int], rows: Array) -> None:
    """Stop at a first or last feature that holds class numbers, unlike the other features."""
    if len(features) < 2:
        return
    head = rows[:: 1 + rows.size // 100_000]
    for place, others in ((-1, head[:, :-1]), (0, head[:, 1:])):
        if (head[:, place] % 1).any():
            continue
        codes = np.unique(rows[:, place])
        counted = codes[0] in (0, 1) and np.array_equal(codes, codes[0] + np.arange(len(codes)))
        if not (counted or codes.tolist() == [-1, 1]) or not 2 <= len(codes) <= len(rows) // 3:
            continue
        # Among other small whole numbers, as in a survey or a mask, class numbers do not stand out.
        spans = np.ptp(others, axis=0)
        unlike = (others % 1).any(axis=0) | (spans >= 1.5 * len(codes))
        if 2 * unlike.sum() > (spans > 0).sum():
            title = layout.title(features[place])
            raise ValueError(
                f"{layout.path}, column {title}: the whole numbers {codes[0]:g} to {codes[-1]:g} "
                f"look like labels; pass --labels {title} or --ignore {title}, or --columns '*' "
                "if they are a feature"
            )


def _why_not(layout: Layout, column: int, *, guess: bool, labelled: bool) -> str | None:
    name, values = layout.name(column), layout.values(column)
    if guess and labelled:
        return "labels, which --labels would use"
    unnamed_index = column == 0 and layout.header and not name
    if guess and (naming.is_id(name) or unnamed_index) and not any(map(_is_fraction, values)):
        return "ids"
    if not values:
        return "empty"
    few = values[:30]
    if not cells.has_quantities(few, (len(few) + 1) // 2):
        return "text"
    if not guess:
        return None
    if naming.is_bookkeeping(name):
        return "bookkeeping"
    return "ids" if _holds_ids(layout, column, values) else None


def _is_fraction(cell: str) -> bool:
    return bool((cells.number(cell, ".") or cells.number(cell, ",") or 0) % 1)


def _may_name_rows(layout: Layout, values: list[str]) -> bool:
    return len(values) >= 4 and layout.width > 1 and len(set(values)) == len(values)


def _holds_ids(layout: Layout, column: int, values: list[str]) -> bool:
    """Whether the column counts the rows. One that may hold shuffled ids is refused."""
    if not _may_name_rows(layout, values) or naming.is_coordinate(layout.name(column)):
        return False
    if not all(re.fullmatch(r"\d{1,40}([.,]0+)?", cell.strip()) for cell in values):
        return False
    numbers = [int(re.split("[.,]", cell)[0]) for cell in values]
    if max(numbers) - min(numbers) == len(numbers) - 1:
        return True
    rising = len(numbers) >= 12 and all(a < b for a, b in pairwise(numbers))
    beside = layout.values(column + 1 if column == 0 else column - 1)
    alone = len(set(beside)) < len(beside) or not all(cell.strip().isdigit() for cell in beside)
    if rising or (column == 0 and len(numbers) >= _DISTINCT_ROWS and alone):
        title = layout.title(column)
        raise layout.fault(
            layout.sample[0][0],
            column,
            f"{values[0]!r} and the whole numbers below it all differ, as ids do; pass "
            f"--ignore {title}, or --columns '*' if they are a feature",
        )
    return False


def _match_all(layout: Layout, names: str, option: str) -> set[int]:
    parts = [names] if names in (layout.header or []) else names.split(",")
    return {column for part in parts for column in _match(layout, part.strip(), option)}


def _match(layout: Layout, name: str, option: str) -> list[int]:
    every = range(layout.width)
    for spelling in (str, lambda text: cells.clean(text).casefold(), naming.words):
        found = [column for column in every if spelling(layout.name(column)) == spelling(name)]
        if found and spelling(name) and "*" not in name:
            return found
    place = {"first": "1", "last": str(layout.width)}.get(name.lower(), name)
    if span := re.fullmatch(r"([1-9]\d*)(?:-(\d+))?", place):
        end = int(span[2] or span[1])
        found = list(range(int(span[1]) - 1, end)) if end <= layout.width else []
    else:
        found = [c for c in every if fnmatchcase(layout.name(c).casefold(), name.casefold())]
    if not found:
        known = f"are {listing(layout.header, 12)}" if layout.header else "have no names"
        raise ValueError(
            f"{option} {name}: {layout.path} has no such column; its columns {known}, and count "
            f"from 1 to {layout.width}"
        )
    return found

"""Read one cell of a table as a number, however it was typed."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

_MISSING = {"", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "<na>", "?", "-", ".", "\\n"}
_TRUTH = {"true": 1.0, "false": 0.0}
_ONES = str.maketrans("23456789", "1" * 8)
_EXPONENT = r"(?:e[+-]?\d+)?"
_SPELLING = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        + _EXPONENT
    )
    for mark, group in (".,", ",.")
}
_PLAIN = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:e[+-]?[0-9]+)?")  # as nearly all cells are
_ALL_PLAIN = re.compile(f"(?:{_PLAIN.pattern}\0)+")
_QUANTITY = re.compile(
    r"[(<>~+-]*[$€£¥]?\s?-?\d[\d.,]*(?:[)%$€£¥°-]|\s?[^\W\d]{1,3}|\s[%$€£¥°].?)?"
)


def clean(cell: str) -> str:
    """The cell without padding, with full-width and combining characters in their usual form."""
    return (cell if cell.isascii() else unicodedata.normalize("NFKC", cell)).strip()


def is_missing(cell: str) -> bool:
    return clean(cell).lower() in _MISSING


def present(cells: Iterable[str]) -> list[str]:
    """The cells that are not missing. No word for that ends in a digit, as most cells do."""
    return [cell for cell in cells if cell[-1:].isdigit() or not is_missing(cell)]


def number(cell: str, decimal: str) -> float | None:
    """The cell's value under the decimal mark `decimal`, or None if it is not a number."""
    if decimal == "." and _PLAIN.fullmatch(cell):
        return float(cell)
    text = clean(cell).lower().replace("\N{MINUS SIGN}", "-")
    if not _SPELLING[decimal].fullmatch(text):
        return _TRUTH.get(text)
    if text.isdigit():
        return float(text)
    return float(re.sub(rf"[^\de+\-{decimal}]", "", text).replace(decimal, "."))


def is_number(cell: str) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return number(cell, ".") is not None or number(cell, ",") is not None


def is_quantity(cell: str) -> bool:
    """Whether the cell is a number, or one in disguise such as "12 cm", "$5" or "(3.1)"."""
    if _PLAIN.fullmatch(cell):
        return True
    text = clean(cell)
    if text.count(".") > 1 and not is_number(text):
        return False  # a date or a version
    return is_number(text) or bool(_QUANTITY.fullmatch(text))


def has_quantities(cells: Sequence[str], count: int) -> bool:
    """Whether at least `count` of the cells are quantities."""
    opening = "\0".join(cells[:count]) + "\0"
    return bool(_ALL_PLAIN.fullmatch(opening)) or sum(map(is_quantity, cells)) >= count


def is_two_faced(cell: str) -> bool:
    """Whether the cell's value depends on the decimal mark, as that of 1,234 does."""
    values = {number(cell, "."), number(cell, ",")}
    return len(values) == 2 and None not in values


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark under which more of the cells are numbers, or None if nothing speaks for either."""
    # Only a leading zero tells one digit from another, so cells come in few shapes.
    text = re.sub(r"0(?<=[\d.,]0)", "1", "\0".join(cells).translate(_ONES))
    votes = sum(
        count * ((number(shape, ".") is not None) - (number(shape, ",") is not None))
        for shape, count in Counter(text.split("\0")).items()
    )
    return None if votes == 0 else "." if votes > 0 else ","

"""What the name of a column or array says about its contents."""

import re
from functools import lru_cache

_WORD, _HUMP = re.compile(r"[^\W_]+"), re.compile(r"(?<=[a-z])(?=[A-Z])")
_LABEL = re.compile(
    r"(.* )?(labels?|class(es)?|targets?|category)( (id|idx|index|name|train|test|val))?"
    r"|species|outcome|diagnosis|digit|ground truth|y (train|test|val|true)"
)
_ID = re.compile(
    r"(.* )?(id|uuid|guid)|id .*|unnamed \d+"
    r"|((row|sample|record|serial|s) )?(index|idx|no|nr|num|number)|row(id| names?)?"
    r"|(file|image|img)? ?(name|path)|file"
)
_BOOKKEEPING = re.compile(r"(.* )?(date|datetime|timestamp)|(created|updated) at|k?fold|split")


@lru_cache(1 << 16)  # several rules ask about each of many columns
def words(name: str) -> str:
    """A name as lower-case words: "Sample_ID", "sampleId" and "sample id" are all the same."""
    return " ".join(_WORD.findall(_HUMP.sub(" ", name))).casefold()


def is_label(name: str, others: list[str] | None = None) -> bool:
    """Whether `name` announces labels. A "y" does, except beside an "x", where it is a place."""
    if words(name) == "y":
        return "x" not in map(words, others or [])
    return bool(_LABEL.fullmatch(words(name)))


def is_id(name: str) -> bool:
    return name.strip() == "#" or bool(_ID.fullmatch(words(name)))


def is_coordinate(name: str) -> bool:
    return name in ("x", "y", "z")  # R heads a column of row numbers with a capital X


def is_bookkeeping(name: str) -> bool:
    return bool(_BOOKKEEPING.fullmatch(words(name)))


def is_reserved(name: str) -> bool:
    """Whether `name` is so plainly a column's name that its row must be the header."""
    return words(name) in {"id", "index", "label", "labels", "class", "target", "filename", "path"}

"""Turn typed text into labels and weights."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Mapping

import numpy as np

from pycrust._common.labels import FEW, Labels, doubt, encode
from pycrust.data import cells
from pycrust.data.samples import Array, Fault, Reading, listing

_LONGEST = 256  # characters: an array of text gives every label the room of the longest
_BETWEEN_TAGS = re.compile(r"[\s,;|'\"()\[\]{}]+")
_QUOTED_LIST = re.compile(r"[\[({](['\"]).*\1, ?['\"].*[\])}]")
_IF_CLASSES = "If each value is a class, pass --labels-are-classes"


def parse_labels(texts: list[str], reading: Reading, fault: Fault) -> Array:
    """Labels as int64 if all are whole numbers, and otherwise as text with one spelling each."""
    counts = Counter(texts)
    names = {text: " ".join(unicodedata.normalize("NFC", text).split()) for text in counts}
    numbers = {text: _label_number(name) for text, name in names.items()}
    numbered = 2 * sum(counts[text] for text in counts if numbers[text] is not None) > len(texts)
    for text, name in names.items():
        # "None", "NA" and "?" are classes in some data, but not among numbers.
        if name.lower() in ("", "nan", "n/a", "#n/a") or (numbered and cells.is_missing(name)):
            raise fault(texts.index(text), f"the label {text!r} is missing; fill it in")
        if len(name) > _LONGEST:
            raise fault(
                texts.index(text),
                f"{name[:40]!r}... has over {_LONGEST} characters, too many for a label",
            )
    if numbered and reading.label_spelling != "keep":
        _refuse_strays([t for t in counts if numbers[t] is None], counts, texts, fault)
    amounts = {text: value for text, value in numbers.items() if value is not None}
    whole = len(amounts) == len(counts) and all(map(float.is_integer, amounts.values()))
    judged = [text for text in texts if text in amounts] if numbered and not whole else texts
    values = _each(judged, amounts if numbered else names)
    if found := objection(encode(values), reading):
        row = texts.index(judged[int(values.argmin())]) if numbered else 0
        raise fault(row, f"{texts[row][:40]!r} and the other labels {found}")
    if whole:
        return values.astype(np.int64)
    if not reading.labels_are_classes and (tags := _tag_list(names, amounts)):
        raise fault(
            texts.index(tags),
            f"{tags[:40]!r} looks like a list of tags (multi-label): keep one. {_IF_CLASSES}",
        )
    if reading.label_spelling != "keep":
        names = _merge_spellings(names, counts, reading, lambda t, why: fault(texts.index(t), why))
    return _each(texts, names)


def objection(labels: Labels, reading: Reading) -> str | None:
    """Why a file's labels may not be classes, with what to do; unless the user says they are."""
    found = None if reading.labels_are_classes else doubt(labels.classes, labels.counts())
    return found and f"{found}. {_IF_CLASSES}"


def _tag_list(names: dict[str, str], numbers: Container[str]) -> str | None:
    """A cell like "['cat', 'dog']"; or like "cat;dog", if many join what also stands alone."""
    parts = {text: _BETWEEN_TAGS.sub(" ", name).split() for text, name in names.items()}
    alone = {words[0] for words in parts.values() if len(words) == 1}
    lists = [
        text
        for text, words in parts.items()
        if text not in numbers
        and ((len(words) > 1 and alone.issuperset(words)) or _QUOTED_LIST.fullmatch(names[text]))
    ]
    return lists[0] if lists and 4 * len(lists) >= len(names) else None


def _each(texts: list[str], values: Mapping[str, object]) -> Array:
    places = {text: place for place, text in enumerate(values)}
    return np.array(list(values.values())).take(
        np.fromiter(map(places.get, texts), np.intp, len(texts))
    )


def parse_weights(texts: list[str], reading: Reading, fault: Fault) -> Array:
    """Sample weights as float64."""
    distinct = dict.fromkeys(texts)
    decimal = reading.decimal or cells.decimal_mark(distinct)
    values = {}
    for text in distinct:
        value = cells.number(text, decimal or ".")
        if value is None or value < 0:
            raise fault(texts.index(text), f"the weight {text!r} is not a number of 0 or more")
        if decimal is None and "," in text:
            raise fault(texts.index(text), f"{text!r} is unclear; pass --decimal point or comma")
        values[text] = value
    return _each(texts, values)


PARSERS = {"labels": parse_labels, "weights": parse_weights}


def _refuse_strays(words: list[str], counts: Counter[str], texts: list[str], fault: Fault) -> None:
    """Among class numbers, a word that stands once and a spreadsheet's #N/A are slips."""
    for word in words:
        if len(texts) > FEW and (counts[word] == 1 or word.startswith("#")):
            raise fault(
                texts.index(word),
                f"{word!r} is not a number, as the other labels are; correct it, or pass "
                "--label-spelling keep",
            )


def _label_number(name: str) -> float | None:
    if name.isalpha() or (len(name) > 15 and name.isdigit()):  # True is a name; floats lose digits
        return None
    value = cells.number(name.replace(",", "."), ".")
    return value if value is not None and abs(value) < 2**53 and " " not in name else None


def _merge_spellings(
    names: dict[str, str],
    counts: Counter[str],
    reading: Reading,
    fault: Callable[[str, str], ValueError],
) -> dict[str, str]:
    """Read a stray "Cat" or "cat." as "cat". Two common spellings may be two classes: ask."""
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for text, name in names.items():
        # Single letters differ by case on purpose, as in handwriting data.
        groups[cells.clean(name).casefold().rstrip(".") if len(name) > 1 else name][name] += counts[
            text
        ]
    merged = {}
    for group in groups.values():
        (usual, most), *others = group.most_common()
        for name, count in others:
            if reading.label_spelling != "merge" and (5 * count > most or len(name) < 3):
                raise fault(
                    next(text for text in names if names[text] == name),
                    f"{name!r} and {usual!r} may be one class or two; pass --label-spelling "
                    "merge or keep",
                )
            merged[name] = usual
    if merged:
        reading.note(f"Read the labels {listing(list(merged))} as {listing([*merged.values()])}.")
    return {text: merged.get(name, name) for text, name in names.items()}

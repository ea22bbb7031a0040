"""Turn typed text into labels and weights."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

import numpy as np

from pycrust.data import cells
from pycrust.data.samples import ALL_DIFFER, FEW, Array, Fault, Reading, is_one_each, listing

_LONGEST = 256  # characters: an array of text gives every label the room of the longest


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
    if is_one_each(len(counts), len(texts)):
        raise fault(0, f"{texts[0][:40]!r} and the other labels {ALL_DIFFER}")
    if all(value is not None and value.is_integer() for value in numbers.values()):
        return _each(texts, numbers).astype(np.int64)
    if numbered and len(counts) > max(FEW, len(texts) // 2):
        raise fault(0, f"{texts[0]!r} and the rest are measurements, not classes; use other labels")
    if reading.label_spelling != "keep":
        names = _merge_spellings(names, counts, reading, lambda t, why: fault(texts.index(t), why))
    return _each(texts, names)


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

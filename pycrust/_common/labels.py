"""The reader of labels, for every function and command.

`read_labels` takes any container and refuses what cannot be one class a row. Whether numbers stand
for classes at all can be told only from many of them, so that is a second step: `check_classes` for
a whole data set, and `check_batch` for one that arrives in parts. Where a model says what the
classes are, `class_numbers` does both.
"""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycrust._common.arrays import is_tensor, on_host

Array = NDArray[Any]

FEW = 20  # so many distinct values are classes, whatever they look like
_MANY = 100  # distinct whole numbers: the spread of fewer tells nothing
_LARGEST_BATCH = 512  # in which class numbers may all differ by chance
# Kolmogorov's statistic, which an even draw passes in all but one case in 1,500.
_UNEVEN = 2.0
_MISSING_TEXT = ("nan", "NaN", "NaT", "<NA>")  # what a gap leaves in an array of text
_SCALARS = (str, bytes, numbers.Number)
_CATEGORICAL = ("categor", "enum", "dictionary")  # the dtypes of pandas, polars and Arrow


@dataclass(frozen=True)
class Labels:
    """The distinct labels in order, and each row's place among them.

    `certain` if they are known to be classes. The reader takes a `Labels` as it is.
    """

    classes: Array
    codes: NDArray[np.int64]
    certain: bool = True

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def values(self) -> Array:
        """Each row's label."""
        return self.classes[self.codes]

    def counts(self, rows: Array | None = None) -> NDArray[np.int64]:
        """How many of `rows`, by default of all, each class has."""
        codes = self.codes if rows is None else self.codes[rows]
        return np.bincount(codes, minlength=len(self.classes))


def encode(values: Array, *, certain: bool = True) -> Labels:
    """Number the distinct `values`, which have been read already."""
    n = len(values)
    if values.dtype.kind in "iu" and n and values.min() >= 0 and values.max() < n + 1024:
        wide = values.astype(np.int64, copy=False)
        table = np.bincount(wide)
        present = table.nonzero()[0]
        table[present] = np.arange(len(present))
        return Labels(present.astype(values.dtype), table[wide], certain)
    try:
        classes, codes = np.unique(values, return_inverse=True)
    except TypeError as error:
        raise TypeError(f"labels must all be numbers or all be strings: {error}") from None
    return Labels(classes, codes.astype(np.int64, copy=False), certain)


def read_labels(labels: Any, n: int, name: str = "labels") -> Labels:
    """The labels of n rows, from numbers, text, a categorical or one-hot rows."""
    if isinstance(labels, Labels):
        _check_length((len(labels),), n, name)
        return labels
    if type(labels) is np.ndarray and labels.shape == (n,) and labels.dtype.kind in "iu":
        return encode(labels, certain=False)  # the usual case, in which no gap can hide
    values = _as_array(labels, name)
    _check_length(values.shape, n, name)
    certain = values.shape[1:] > (1,) or _is_categorical(labels)
    found = encode(values := _one_a_row(values, name, range(n)), certain=certain)
    if values.dtype.kind in "USTO" and not certain:
        texts = [c.decode("latin-1") if isinstance(c, bytes) else c for c in found.classes.tolist()]
        if gaps := [code for code, text in enumerate(texts) if text in _MISSING_TEXT]:
            _refuse_missing(np.isin(found.codes, gaps), name, range(n))
    return found


def class_numbers(
    labels: Any, classes: int | None, name: str = "labels", rows: Sequence[int] | None = None
) -> NDArray[np.int64]:
    """Labels as the outputs of a model, which has `classes` of them if that is known.

    There is one for each of `rows`, by whose numbers errors name them; by default 0, 1, 2, ...
    """
    values = _as_array(labels, name, rows)
    values = values if values.ndim else values.reshape(1)
    rows = range(values.shape[0]) if rows is None else rows
    _check_length(values.shape, len(rows), name)
    width, values = values.shape[1:], _one_a_row(values, name, rows)
    if classes is not None and width not in ((), (1,), (classes,)):
        raise ValueError(f"{name} are one-hot over {width[0]} classes, but the model has {classes}")
    _check_numeric(values, name)
    valid = (values >= 0) & (values < np.float64(2**53 if classes is None else classes))
    if values.dtype.kind == "f":
        valid &= values % 1 == 0
    if not valid.all():
        value = values[row := int(valid.argmin())].item()
        span = "from 0 up" if classes is None else f"from 0 to {classes - 1}, the model's classes"
        hint = "; leave out rows without a label" if value < 0 else "; a regression target is none"
        raise ValueError(
            f"{name} must be whole numbers {span}, got {value} in row {rows[row]}"
            + hint * (value < 0 or value % 1 != 0)
        )
    return values.astype(np.int64)


def check_classes(labels: Labels, counts: Array | None = None, name: str = "labels") -> None:
    """Refuse the labels of a whole data set if they may not be classes.

    `counts` has the rows of each class, if those are not the ones that `labels` lists.
    """
    classes = labels.classes
    numbered = classes.dtype.kind in "iu" and len(classes) and 0 <= int(classes[0]) <= 1
    if labels.certain or (numbered and counts is None and len(classes) < len(labels)):
        return
    counts = labels.counts() if counts is None else counts
    _refuse(doubt(classes[counts > 0], counts[counts > 0]), classes, name)


def check_batch(labels: Labels, counts: Array, earlier: Array, name: str = "labels") -> Array:
    """Refuse a batch that shows the labels not to be classes. Most of its labels may differ.

    `earlier` is what the last call returned, or any labels that have been accepted. The result is
    the few lowest classes so far.
    """
    classes, counts = labels.classes[counts > 0], counts[counts > 0]
    if classes.dtype.kind not in "iuf":
        return earlier
    if not len(earlier):
        found = doubt(classes, counts, whole=False)
    else:
        known = encode(earlier).classes
        classes = encode(np.concatenate([known, classes])).classes
        found = None if _value_doubt(known) else _value_doubt(classes)
    _refuse(None if labels.certain else found, classes, name)
    return classes[: FEW + 2]


def doubt(classes: Array, counts: Array, *, whole: bool = True) -> str | None:
    """Why these distinct values, with `counts` rows each, may not be classes: "the labels ...".

    Unless they are a `whole` data set's, it says nothing against them that they all differ.
    """
    distinct, n = len(classes), int(counts.sum())
    numeric = classes.dtype.kind in "iuf"
    if numeric and (found := _value_doubt(classes, min(FEW, max(n // 2, 3)) if whole else FEW)):
        return found
    if distinct <= FEW:
        return None
    numbered = numeric and _start_at_zero(classes)
    if whole and distinct == n and not (numeric and _could_be_a_batch(classes, numbered)):
        return "all differ, as ids and regression targets do"
    lonely = distinct > _MANY and 4 * np.count_nonzero(counts == 1) >= distinct
    if numeric and lonely and not numbered and _unevenness(classes) > _UNEVEN:
        return _like_a_target(classes)
    return None


def _value_doubt(classes: Array, most_fractions: int = FEW) -> str | None:
    """The doubts that need no counts."""
    if classes.dtype.kind == "f" and (classes % 1).any():
        return _like_a_target(classes) if len(classes) > most_fractions else None
    # {-1, 1} and {-1, 0, 1} are signs, and {-1, 70, 900} are not numbered.
    unlabelled = len(classes) > 2 and classes[0] == -1 and classes[-1] > 1
    if unlabelled and (classes[1] <= 1 or len(classes) > FEW):
        return "hold -1 beside class numbers, which often marks unlabelled rows: leave those out"
    return None


def _like_a_target(classes: Array) -> str:
    return (
        f"look like a regression target, with {len(classes):,} values from {classes[0]:g} to "
        f"{classes[-1]:g}: bin them, or do without labels"
    )


def _start_at_zero(classes: Array) -> bool:
    """Whether the lowest is within a few usual steps of 0, as in any draw of class numbers."""
    steps = np.sort(np.diff(classes[: FEW + 1].astype(np.float64)))
    return bool(0 <= classes[0] <= 12 * steps[len(steps) // 2])


def _could_be_a_batch(classes: Array, numbered: bool) -> bool:
    """Whether distinct whole numbers could be a few draws from many more class numbers."""
    n, span = len(classes), float(classes[-1]) - float(classes[0])
    dense = span <= 100 * n and _unevenness(classes) <= _UNEVEN
    return n <= min(_LARGEST_BATCH, span) and (numbered or dense)


def _unevenness(classes: Array) -> float:
    """Kolmogorov's statistic against a draw, without replacement, of whole numbers in their range.

    A run of ids, or a sample of one, is even. Measurements thin out towards their extremes.
    """
    distinct, places = len(classes), classes.astype(np.float64) - float(classes[0])
    excess = np.abs(places / max(places[-1], 1) * (distinct - 1) - np.arange(distinct)).max()
    return float(excess) / math.sqrt(1 + distinct * max(1 - distinct / (places[-1] + 1), 0))


def _refuse(found: str | None, classes: Array, name: str) -> None:
    if found:
        as_text = classes.dtype.kind in "iuf" and not found.startswith("all differ")
        way = "text (.astype(str)) or a categorical" if as_text else "a categorical"
        raise ValueError(f"{name} {found}. If each value is a class, pass them as {way}")


def numeric_labels(labels: Any, name: str = "labels") -> Any:
    """A tensor as it is, and any other container as an array, for `class_numbers` to read later."""
    if is_tensor(labels):
        return labels
    values = _as_array(labels, name)
    _check_numeric(values, name)
    return values if isinstance(values, np.ndarray) else values.toarray()


def _check_numeric(values: Array, name: str) -> None:
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be class numbers, got {values.ravel()[:1].tolist()!r:.60}")


def _as_array(labels: Any, name: str, rows: Sequence[int] | None = None) -> Any:
    """Any container as an array, with no gap or list hidden in it. A sparse matrix stays sparse."""
    if hasattr(labels, "tocsr"):
        return labels.tocsr()
    if getattr(labels, "_mask", None) is not None:
        _refuse_missing(np.ma.getmaskarray(labels), name, rows)
    if isinstance(labels, list | tuple):
        # NumPy would spell a NaN or a number among words, and fail on lists of unequal lengths.
        kinds = set(map(type, labels))
        plain = any(all(issubclass(kind, base) for kind in kinds) for base in _SCALARS)
        labels = labels if plain else np.fromiter(labels, object, len(labels))
    values = on_host(labels, name)
    if values.dtype.kind == "O" or hasattr(values.dtype, "na_object"):
        values = _unboxed(values.astype(object, copy=False), name, rows)
    if values.dtype.kind not in "biuf" and values.shape[1:] > (1,) and len(values):
        raise _tags(name, rows[0] if rows else 0, values[0].tolist())
    return values


def _unboxed(values: Array, name: str, rows: Sequence[int] | None) -> Array:
    """Python objects as numbers, or as a matrix if they are rows. Others stay as they are."""
    items = values.ravel().tolist()
    kinds = set(map(type, items))
    if not values.ndim or kinds <= {str}:
        return values
    if any(hasattr(kind, "ndim") and not issubclass(kind, np.generic) for kind in kinds):
        items = [item.tolist() if hasattr(item, "tolist") else item for item in items]
    _refuse_missing(np.reshape(list(map(_is_missing, items)), values.shape), name, rows)
    lists = [isinstance(item, list | tuple | set | frozenset) for item in items]
    if not any(lists):
        numeric = all(isinstance(item, int | float | np.number | np.bool_) for item in items)
        return (np.array(items) if numeric else np.fromiter(items, object)).reshape(values.shape)
    if all(isinstance(item, list | tuple) and len(item) == len(items[0]) for item in items):
        cells = np.fromiter((cell for item in items for cell in item), object)
        return _unboxed(cells.reshape(*values.shape, len(items[0])), name, rows)
    place = max(np.flatnonzero(lists).tolist(), key=lambda at: len(items[at]) > 1)
    row = place * len(values) // len(items)
    raise _tags(name, row if rows is None else rows[row], items[place])


def _is_missing(label: Any) -> bool:
    """None, NaN, NaT, or pandas' NA, which refuses to be compared."""
    return label is None or type(label).__name__ == "NAType" or bool(label != label)


def _is_categorical(labels: Any) -> bool:
    if isinstance(labels, np.ndarray) or is_tensor(labels):
        return False
    kind = getattr(labels, "dtype", None) or getattr(labels, "type", "")
    return str(kind).lower().startswith(_CATEGORICAL)


def _check_length(shape: tuple[int, ...], n: int, name: str) -> None:
    if shape[:1] != (n,) or len(shape) > 2 or 0 in shape[1:]:
        raise ValueError(
            f"{name} must have one entry for each of {n} rows, as a class or a one-hot row; "
            f"got shape {shape}"
        )


def _one_a_row(values: Any, name: str, rows: Sequence[int]) -> Array:
    """A vector, a column or one-hot rows as a vector without gaps."""
    if not isinstance(values, np.ndarray):
        return _hot_columns(values, name, rows)
    if values.dtype.kind in "fcmM":
        _refuse_missing(~np.isfinite(values), name, rows)
    return _hot_columns(values, name, rows) if values.shape[1:] > (1,) else values.reshape(-1)


def _hot_columns(matrix: Any, name: str, rows: Sequence[int]) -> Array:
    """Where the 1 is in each row of a dense or sparse matrix."""
    at, columns = matrix.nonzero()
    marks = np.bincount(at, minlength=len(rows))
    entries = np.asarray(matrix[at, columns]).ravel()
    if len(wrong := at[(marks[at] > 1) | (entries != 1)]):
        row = matrix[wrong[:1]]
        raise _tags(name, rows[wrong[0]], (row.toarray() if hasattr(row, "tocsr") else row)[0])
    _refuse_missing(marks == 0, name, rows)
    return np.asarray(columns, np.int64)


def _tags(name: str, row: int, entry: Any) -> ValueError:
    return ValueError(
        f"{name} must be one class a row, or one-hot, but row {row} holds {entry!s:.60}. Lists of "
        "tags (multi-label), probabilities and several targets are not classes: choose one for each"
    )


def _refuse_missing(gaps: Array, name: str, rows: Sequence[int] | None) -> None:
    if gaps.any():
        row = int(np.atleast_1d(gaps).nonzero()[0][0])
        row = rows[row] if rows is not None and row < len(rows) else row
        raise ValueError(f"{name} must not be missing, but row {row} has none")

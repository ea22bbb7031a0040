"""Rows that are copied, merged, sent or stored, with what is known about each."""

import io
from collections.abc import Iterable, Sized
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycrust._common.labels import Labels, read_labels
from pycrust.selection.space import METRICS

# Those that need nothing but the rows at hand.
COORDINATE_METRICS = tuple(metric for metric in METRICS if metric != "precomputed")

# Named columns of equal length: the form that safetensors writes.
Table = dict[str, NDArray[Any]]


def take(table: Table, rows: Any) -> Table:
    return {name: column[rows] for name, column in table.items()}


def counted(table: Table) -> Table:
    """`table` without its rows of weight 0."""
    return table if table["weight"].all() else take(table, table["weight"] > 0)


def join(tables: Iterable[Table]) -> Table:
    """One table after the other. A table without columns has no rows."""
    filled = [table for table in tables if table]
    return {name: np.concatenate([table[name] for table in filled]) for name in filled[0]}


def is_empty(part: Any) -> bool:
    """A batch or shard without rows need not know their width, or whether others have labels."""
    if hasattr(part, "shape"):
        return tuple(part.shape)[:1] == (0,)
    return isinstance(part, Sized) and not len(part)


def storable_labels(labels: Any, n: int, name: str = "labels") -> Labels:
    """The labels of n rows, in a dtype that needs no pickling."""
    found = read_labels(labels, n, name)
    if found.classes.dtype.kind not in "OT":
        return found
    names = np.array(found.classes.tolist())
    if names.dtype.hasobject or names.ndim != 1:
        raise TypeError(f"{name} must all be numbers or all be strings, got {names[0]!r:.60}")
    return replace(found, classes=names)


def label_kind(labels: NDArray[Any]) -> str:
    """Labels of different kinds must not be joined: NumPy would turn the numbers into text."""
    return {"U": "strings", "S": "bytes", "M": "dates"}.get(labels.dtype.kind, "numbers")


def packed(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Any array as bytes, for the strings that safetensors has no dtype for."""
    file = io.BytesIO()
    np.save(file, values, allow_pickle=False)
    return np.frombuffer(file.getvalue(), np.uint8)


def unpacked(data: NDArray[np.uint8]) -> NDArray[Any]:
    return np.asarray(np.load(io.BytesIO(data.tobytes()), allow_pickle=False))

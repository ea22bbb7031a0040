"""Check a user's samples and embedding, and join the embedding to that of the held samples."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycrust.selection.arrays import Floats, on_host

_EMBEDDING_BATCH = 256


def joined_embedding(embedding: Any, stored: Any, x: Any, old: int) -> Floats | None:
    """The user's embedding of `x`: by their function, or the `old` stored rows and then theirs."""
    if old and (stored is None) != (embedding is None or callable(embedding)):
        came = "without" if stored is None else "with"
        raise ValueError(
            f"embedding must be given as rows every time or never; earlier samples came {came} them"
        )
    if embedding is None:
        return None
    if callable(embedding):
        parts = (
            embedding(x[at : at + _EMBEDDING_BATCH]) for at in range(0, len(x), _EMBEDDING_BATCH)
        )
        return _checked(np.concatenate([on_host(part, "embedding") for part in parts]), len(x))
    rows = _checked(on_host(embedding, "embedding"), len(x) - old)
    if old and stored.shape[1] != rows.shape[1]:
        raise ValueError(
            f"embedding must have {stored.shape[1]} columns, as before; got {rows.shape[1]}"
        )
    return np.concatenate([stored, rows]) if old else rows


def finite(values: NDArray[Any], name: str) -> NDArray[Any]:
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, got dtype {values.dtype}")
    if values.dtype.kind == "f" and not (good := np.isfinite(values)).all():
        row = np.argwhere(~good)[0, 0]
        raise ValueError(f"{name} must be finite, but row {row} holds NaN or infinity")
    return values


def _checked(rows: NDArray[Any], n: int) -> Floats:
    if rows.ndim != 2 or len(rows) != n:
        raise ValueError(f"embedding must have a row for each of {n} samples, got {rows.shape}")
    return finite(rows, "embedding").astype(np.float32)

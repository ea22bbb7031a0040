"""Check a user's samples and embedding, and join the embedding to that of the held samples."""

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycrust.selection.arrays import Floats, as_rows, is_tensor, on_host
from pycrust.selection.run import Run

_EMBEDDING_BATCH = 256


def real_numbers(samples: Any, name: str, run: Run) -> NDArray[Any]:
    """`samples` as a finite host array with a row for each, in a dtype that a file can hold."""
    values = on_host(samples, name)
    if values.ndim < 2 or 0 in values.shape[1:]:
        got = f"shape {values.shape}" if values.ndim else type(samples).__name__
        raise ValueError(f"{name} must be an array with a row for each sample, got {got}")
    if values.dtype.kind in "biu":
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    rows = as_rows(values.reshape(len(values), math.prod(values.shape[1:])), name, run)
    return np.asarray(rows.values).reshape(values.shape)


def joined_embedding(embedding: Any, stored: Any, x: Any, old: int, run: Run) -> Floats | None:
    """The user's embedding of `x`: by their function, or the `old` stored rows and then theirs."""
    if old and (stored is None) != (embedding is None or callable(embedding)):
        came = "without" if stored is None else "with"
        raise ValueError(
            f"embedding must be given as rows every time or never; earlier samples came {came} them"
        )
    if embedding is None:
        return None
    if callable(embedding):
        batches = (x[at : at + _EMBEDDING_BATCH] for at in range(0, len(x), _EMBEDDING_BATCH))
        parts = [on_host(applied(embedding, batch), "embedding") for batch in batches]
        return _checked(np.concatenate(parts), len(x), run)
    rows = _checked(embedding, len(x) - old, run)
    if old and stored.shape[1] != rows.shape[1]:
        raise ValueError(
            f"embedding must have {stored.shape[1]} columns, as before; got {rows.shape[1]}"
        )
    return np.concatenate([stored, rows]) if old else rows


def applied(embedding: Any, batch: Any) -> Any:
    """The user's function or network on a copy of `batch`, since it may work in place."""
    batch = batch.clone() if is_tensor(batch) else batch.copy()
    torch, owner = sys.modules.get("torch"), getattr(embedding, "__self__", embedding)
    if torch is None or not isinstance(owner, torch.nn.Module):
        return embedding(batch)
    from pycrust.models.embedding import embedded

    return embedded(owner, embedding, batch)


def _checked(embedding: Any, n: int, run: Run) -> Floats:
    rows = real_numbers(embedding, "embedding", run)
    if rows.ndim != 2 or len(rows) != n:
        raise ValueError(
            f"embedding must be 2-D, with a row for each of {n} samples; got {rows.shape}"
        )
    return rows.astype(np.float32)

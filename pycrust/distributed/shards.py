"""Check each rank's shard, and describe it so that the ranks can compare theirs."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycrust._common.labels import Labels, encode
from pycrust.selection import api
from pycrust.selection.arrays import as_rows, on_host
from pycrust.selection.gradients import Gradients
from pycrust.selection.run import Run
from pycrust.selection.summary import Table, label_kind, storable_labels
from pycrust.selection.weighting import sample_weights


def read(
    shard: Any, labels: Any, embedding: Any, sample_weight: Any, method: str, refine: bool, run: Run
) -> tuple[Table, Labels | None, dict[str, Any]]:
    """The columns that `method` needs, the labels, and what other shards must match."""
    gradients = isinstance(shard, Gradients)
    labels = encode(shard.labels) if gradients and labels is None else labels
    method = api.chosen_method(method, labels, embedding, refine)

    def matrix(values: Any, name: str) -> NDArray[Any]:
        return on_host(as_rows(values, name, run).values, name)

    if not gradients:
        table = {"points": matrix(shard, "shard")}
    elif method == "robust":
        table = {"points": matrix(shard.features, "features"), "target": shard.labels}
        table["logits"] = matrix(shard.logits, "logits")
    elif method == "central":
        table = {"points": matrix(shard.residuals, "residuals")}
    elif shard.form == "parameters":
        table = {"points": matrix(shard.features, "features")}
        table["residuals"] = matrix(shard.residuals, "residuals")
    else:
        table = {"points": matrix(shard.dense(), "shard")}
    n = len(table["points"])
    if embedding is not None:
        table["embedding"] = matrix(embedding, "embedding")
        if len(table["embedding"]) != n:
            raise ValueError(
                f"embedding must have one row for each of the shard's {n} samples, "
                f"got {len(table['embedding'])}"
            )
    weights = sample_weights(sample_weight, n, partial=True)
    table["weight"] = np.ones(n) if weights is None else weights
    labels = None if labels is None else storable_labels(labels, n)
    layout = {
        "the kind of labels": None if labels is None else label_kind(labels.classes),
        "the kind of shard": f"Gradients of form {shard.form}" if gradients else "rows",
        "the use of sample_weight": sample_weight is not None,
        "the use of embedding": embedding is not None,
        "the shard's width": [column.shape[1] for column in table.values() if column.ndim == 2],
        "bias": gradients and shard.bias,
        "method": method,
    }
    return table, labels, layout


def digest(values: NDArray[Any]) -> str:
    """A short stand-in for a long array, for `Link.agree`."""
    return f"{values.sum()} in all (CRC {zlib.crc32(np.ascontiguousarray(values).data):08x})"

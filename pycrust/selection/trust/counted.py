"""Judge labels without the rows that weigh nothing."""

from typing import Any

import numpy as np

from pycrust._common.labels import encode
from pycrust.selection.arrays import Bools, Ints, as_rows
from pycrust.selection.gradients import Gradients
from pycrust.selection.run import Run
from pycrust.selection.space import Space
from pycrust.selection.trust.screening import Assessment, assess


def assess_counted(
    data: Any,
    codes: Ints,
    counted: Bools | None,
    budgets: Ints | None,
    metric: str,
    embedding: Any,
    run: Run,
) -> Assessment:
    """`assess`, on the `counted` rows alone: the others neither vote nor are trusted.

    With `counted`, some classes may have no rows.
    """
    if counted is None:
        return assess(data, codes, budgets, metric=metric, embedding=embedding, run=run)
    n, rows = len(codes), np.flatnonzero(counted)
    trust, trusted = np.zeros(n), np.zeros(n, bool)
    if not len(rows):
        return Assessment(trust, trusted)

    def part(values: Any, name: str) -> Any:
        nonlocal run
        values = as_rows(values, name, run).values
        if len(values) != n:
            raise ValueError(f"{name} must have one row for each of {n} samples, got {len(values)}")
        run = run.holding(values[: len(rows)].nbytes)
        return values[rows]

    if len(rows) < n:
        embedding = None if embedding is None else part(embedding, "embedding")
        if isinstance(data, Gradients):
            factors = part(data.features, "features"), part(data.logits, "logits")
            data = Gradients(*factors, data.labels[rows], bias=data.bias)
        else:
            data = data.take(rows) if isinstance(data, Space) else part(data, "data")
    present = encode(codes[rows])
    budgets = None if budgets is None else budgets[present.classes]
    found = assess(data, present.codes, budgets, metric=metric, embedding=embedding, run=run)
    trust[rows], trusted[rows] = found.trust, found.trusted
    return Assessment(trust, trusted)

"""The robust method's vote, on rows that are spread over ranks."""

from typing import Any

import numpy as np

from pycrust._common.labels import encode
from pycrust.distributed.job import Job
from pycrust.selection.arrays import Ints
from pycrust.selection.gradients import Gradients
from pycrust.selection.summary import Table, take
from pycrust.selection.trust import assess, gather

_FEWEST_VOTERS = 2048  # in a part
_VOTERS_A_CLASS = 32
_EVIDENCE = ("code", "logits", "target", "embedding")


def voting_parts(job: Job, classes: int) -> int:
    """How many ranks can vote, each on a part that is large enough."""
    return min(job.link.size, max(job.rows // max(_FEWEST_VOTERS, _VOTERS_A_CLASS * classes), 1))


def among_trusted(
    job: Job, table: Table, classes: int, budgets: Ints, by_class: bool
) -> tuple[Table, Ints, Table, int]:
    """The trusted rows, the budgets that they can meet, and the most trusted others for the rest.

    Last comes the number of rows that this sets aside, over all ranks. A shard may hold a single
    class, so the rows are first dealt into parts that each resemble the whole.
    """
    parts = voting_parts(job, classes)
    turns = np.lexsort((job.random().random(len(table["id"])), table["code"]))
    ranks = np.empty_like(turns)
    ranks[turns] = (np.arange(len(turns)) + job.link.rank) % parts
    table = job.link.deal(table, ranks)

    trust, trusted = np.empty(0), np.empty(0, bool)
    if len(table["id"]):
        data: Any = table["points"]
        data = Gradients(data, table["logits"], table["target"]) if "logits" in table else data
        wanted, counted = -(-budgets // parts) if by_class else None, table["weight"] > 0
        present = encode(table["code"])
        evidence = gather(data, present.codes, job.metric, table.get("embedding"), job.run)
        wanted = None if wanted is None else wanted[present.classes]
        verdict = assess(evidence, wanted, job.run, counted)
        trust, trusted = verdict.trust, verdict.trusted

    groups, free = table["group"], ~table["kept"]
    met = np.minimum(
        budgets, job.total(np.bincount(groups[trusted & free], minlength=len(budgets)))
    )
    doubted = free & ~trusted
    fill = job.lowest(table["id"][doubted], groups[doubted], -trust[doubted], budgets - met)
    needed = {name: column for name, column in table.items() if name not in _EVIDENCE}
    left = int(job.total(np.count_nonzero(doubted))) - len(fill["id"])
    return take(needed, ~doubted), met, fill, left

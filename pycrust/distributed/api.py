"""`select` over shards: agree on the problem, deal it out, and put the answer together."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import distributed

from pycrust._common.labels import Labels, check_classes
from pycrust.distributed import shards
from pycrust.distributed.divided import solve_divided
from pycrust.distributed.job import Job, Outcome
from pycrust.distributed.link import Link
from pycrust.distributed.voting import among_trusted, voting_parts
from pycrust.distributed.whole import solve_whole
from pycrust.selection import api, checks, classes
from pycrust.selection.arrays import Ints
from pycrust.selection.result import Selection
from pycrust.selection.run import Run
from pycrust.selection.summary import (
    COORDINATE_METRICS,
    Table,
    is_empty,
    join,
    packed,
    take,
    unpacked,
)
from pycrust.selection.weighting import kept_mask

_COPIES = 3  # of the rows: as sent, as received and as joined


def select(
    shard: Any,
    k: int | float | Mapping[Any, int],
    *,
    labels: Any = None,
    group: distributed.ProcessGroup | None = None,
    timeout: float | timedelta | None = 600,
    method: str = "auto",
    solver: str = "auto",
    metric: str = "euclidean",
    by_class: bool = True,
    embedding: Any = None,
    sample_weight: Any = None,
    keep: Any = None,
    refine: bool = False,
    seed: int = 0,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    progress: bool | Callable[[int, int], object] | None = None,
) -> Selection:
    """Pick k rows of all ranks' shards together. Every rank calls it and gets the same answer.

    Indices count over the shards in rank order. The options are those of `pycrust.select`, and
    the same on every rank, except as follows.

    Args:
        shard: this rank's rows, as an array, a tensor or `Gradients`. It may be empty.
        labels, embedding, sample_weight: for the rows of this shard.
        keep: rows already chosen, counted over all shards.
        group: the ranks that take part; by default all.
        timeout: the longest wait for another rank, in seconds. It must cover that rank's work.
            None leaves it to the process group.
        memory_limit: this rank's, beyond its shard; by default 2 GiB beyond the rows it is dealt.
        threads, progress: this rank's.

    Raises:
        ValueError, TypeError, MemoryLimitError: on every rank, whichever has the fault.
        RuntimeError: if a rank has died, or has not answered within `timeout`.
    """
    link = Link(group)
    with link.together(timeout):
        run = Run.of(
            threads=threads, memory_limit=memory_limit, seed=seed, solver=solver, progress=progress
        )
        progress_of, run = run.progress, run.quiet()
        settings: dict[str, Any] = {
            "metric": checks.one_of(metric, "metric", COORDINATE_METRICS),
            "by_class": checks.flag(by_class, "by_class"),
            "refine": checks.flag(refine, "refine"),
            "seed": run.seed,
            "solver": run.solver,
        }
        checks.one_of(method, "method", api.METHODS)
        table: Table = {}
        if not is_empty(shard):
            table, labels, layout = shards.read(
                shard, labels, embedding, sample_weight, method, refine, run
            )
            settings |= layout
        settings = link.agree(settings)
        if "method" not in settings:
            raise ValueError("shard must have rows on at least one rank, got none")

        table, given = _numbered(link, table, labels if table else None, keep)
        counted = table["weight"] > 0
        n = int(link.stack(np.count_nonzero(counted | table["kept"])).sum())
        job = Job(link, run, settings["method"], metric, refine, settings["bias"], n)
        if not job.total(counted.any()):
            raise ValueError("sample_weight must have a positive entry, got only zeros")
        if given is not None and (by_class or job.method == "robust"):
            check_classes(given, job.total(given.counts(counted)))
        class_count = 1 if given is None else len(given.classes)
        if memory_limit is not None:
            job = replace(job, run=run.holding(_dealt_bytes(job, table, class_count)))
        names = given.classes if given is not None and by_class else None
        table["group"] = table["code"] * (names is not None)
        table, budgets, weightless = _budgeted(job, table, k, names)

        with progress_of.picking(int(budgets.sum()) + len(weightless["id"])):
            fill, doubted = take(weightless, slice(0)), 0
            if job.method == "robust":
                with run.ledger.stage("vote"):
                    table, budgets, fill, doubted = among_trusted(
                        job, table, class_count, budgets, names is not None
                    )
            outcomes = _solve(job, table, budgets)
        fill = join([fill, weightless])
        return _selection(job, outcomes, fill, doubted, settings["the use of sample_weight"])


def _numbered(
    link: Link, table: Table, labels: Labels | None, keep: Any
) -> tuple[Table, Labels | None]:
    """`table` with the columns id, code and kept; and its labels, among all ranks' classes."""
    empty = join(link.gather(take(table, slice(0))))  # has the dtypes that hold every shard's
    table = {name: table.get(name, c).astype(c.dtype, copy=False) for name, c in empty.items()}
    sizes = link.stack(len(table["points"]))
    start, n = int(sizes[: link.rank].sum()), int(sizes.sum())
    table["id"] = start + np.arange(sizes[link.rank])

    kept = kept_mask(keep, n)
    link.agree({"keep": None if kept is None else shards.digest(kept)})
    table["kept"] = np.zeros(len(table["id"]), bool) if kept is None else kept[table["id"]]

    table["code"] = np.zeros_like(table["id"])
    own = {}
    if labels is not None:
        own = {"classes": packed(labels.classes), "certain": np.array([labels.certain])}
    if not (known := [entry for entry in link.gather(own) if entry]):
        return table, None
    names = np.unique(np.concatenate([unpacked(entry["classes"]) for entry in known]))
    if labels is not None:
        table["code"] = np.searchsorted(names, labels.classes)[labels.codes]
    return table, Labels(names, table["code"], all(entry["certain"].all() for entry in known))


def _budgeted(
    job: Job, table: Table, k: Any, names: NDArray[Any] | None
) -> tuple[Table, Ints, Table]:
    """The rows that count or are kept, and their budgets; and the others, if k needs any."""
    groups, free, count = table["group"], ~table["kept"], 1 if names is None else len(names)
    left_out = free & (table["weight"] == 0)
    sizes, spare = job.total(
        [np.bincount(groups[rows], minlength=count) for rows in (free & ~left_out, left_out)]
    )
    wanted = classes.budgets(k, names, sizes, floor=job.method == "robust", spare=spare)
    job.link.agree({"k": shards.digest(wanted)})
    budgets, ids = np.minimum(wanted, sizes), table["id"][left_out]
    fill = {"id": ids[:0], "group": groups[:0]}
    if (wanted > budgets).any():
        fill = job.lowest(ids, groups[left_out], ids, wanted - budgets)
    return take(table, ~left_out) if len(ids) else table, budgets, fill


def _dealt_bytes(job: Job, table: Table, class_count: int) -> int:
    """The most that this rank's copies of rows take, at the height of an exchange."""
    rows = max(min(2 * job.share, job.rows), len(table["id"]))  # whole groups never pack evenly
    if job.method == "robust":
        rows = max(rows, job.rows // voting_parts(job, class_count))
    return _COPIES * rows * sum(c.itemsize * int(np.prod(c.shape[1:])) for c in table.values())


def _solve(job: Job, table: Table, budgets: Ints) -> list[Outcome]:
    groups, count = table["group"], len(budgets)
    sizes = job.total(np.bincount(groups, minlength=count))
    sizes *= (budgets > 0) | (job.total(np.bincount(groups, table["kept"], count)) > 0)
    large = sizes > job.share
    outcomes = [solve_whole(job, table, sizes * ~large, budgets)]
    for group in np.flatnonzero(large).tolist():
        part = table if (groups == group).all() else take(table, groups == group)
        outcomes.append(solve_divided(job, part, group, int(sizes[group]), int(budgets[group])))
    return outcomes


def _selection(
    job: Job, outcomes: list[Outcome], fill: Table, doubted: int, weighted: bool
) -> Selection:
    picks = join([*job.link.gather(join(outcome.picks for outcome in outcomes)), fill])
    indices = picks["id"][np.argsort(picks["group"], kind="stable")]
    covered = join(outcome.covered for outcome in outcomes)

    order = np.argsort(indices)
    picked = np.isin(covered["owner"], indices)  # the other owners are kept rows
    places = order[np.searchsorted(indices, covered["owner"][picked], sorter=order)]
    claims = join(job.link.gather(_claims(places, covered["weight"][picked])))
    weights = np.bincount(claims["place"], claims["weight"], len(indices))
    sums = [covered["weight"] @ covered["distance"], covered["weight"].sum()]
    distance, weight, approximate = job.total([*sums, "approximate" in job.solvers])
    return Selection(
        indices,
        weights.astype(np.float64 if weighted else np.int64),
        float(distance / weight) if weight else 0.0,
        job.method,
        "approximate" if approximate or job.run.solver == "approximate" else "exact",
        job.run.ledger.stages,
        doubted,
    )


def _claims(places: Ints, weights: NDArray[Any]) -> Table:
    distinct, which = np.unique(places, return_inverse=True)
    return {"place": distinct, "weight": np.bincount(which, weights).astype(np.float64)}

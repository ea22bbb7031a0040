"""Choose the k picks among the delegates of a stream's clusters."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycrust._common.labels import encode
from pycrust.selection import exact
from pycrust.selection.api import select
from pycrust.selection.arrays import Bools, Doubles, Floats, Ints
from pycrust.selection.lists import Lists
from pycrust.selection.problem import Problem
from pycrust.selection.result import Selection
from pycrust.selection.run import Run
from pycrust.selection.solve import solve
from pycrust.selection.space import Coverage, Space, as_space
from pycrust.selection.stream.clusters import placed, singletons, space_of
from pycrust.selection.stream.plan import Plan, grouped
from pycrust.selection.summary import Table, counted
from pycrust.selection.trust import Evidence, assess
from pycrust.selection.trust.ranks import places
from pycrust.selection.weighting import scaled

_MOST_PAIRS = 3e8  # of a delegate and a centre, that are all compared
# Wrong labels lie mostly on the fringe, so at the centre of a pick's clusters this trust will do.
_CENTRAL_TRUST = 0.9


@dataclass(frozen=True, eq=False, kw_only=True)
class StreamSelection(Selection):
    """A `Selection` that also holds the picks' `rows`, and their `labels` if there are any."""

    rows: NDArray[Any]
    labels: NDArray[Any] | None


def from_rows(rows: Table, plan: Plan, run: Run) -> StreamSelection:
    """While every row is still at hand, the answer is that of `select`."""
    rows = _weighing(rows)
    names, _, sizes = grouped(singletons(rows, "euclidean"), plan.by_class)
    budgets = plan.budgets(names, sizes).tolist()
    found = select(
        rows["point"],
        budgets[0] if names is None else dict(zip(names.tolist(), budgets, strict=True)),
        labels=encode(rows["label"]) if "label" in rows else None,
        method=plan.method,
        metric=plan.metric,
        by_class=plan.by_class,
        sample_weight=rows["weight"] if rows["weight"].dtype.kind == "f" else None,
        seed=run.seed,
        threads=run.threads,
        memory_limit=run.memory_limit,
    )
    return _with_rows(rows, found)


def from_clusters(clusters: Table, plan: Plan, run: Run) -> StreamSelection:
    """Greedy k-medoids, with the delegates as candidates and the centres as samples; recentred."""
    clusters = _weighing(clusters)
    n, weights = len(clusters["id"]), clusters["weight"]
    names, groups, sizes = grouped(clusters, plan.by_class)
    budgets = plan.budgets(names, sizes)
    trust, trusted = _judged(clusters, budgets, plan, run)
    # A group that is short of trusted delegates adds the most trusted of the others.
    eligible = trusted | (places(trust + trusted, groups) < budgets[groups])
    groups = np.where(budgets[groups] > 0, groups, -1)
    candidates = Lists.by_key(np.where(eligible, groups, -1), len(budgets))

    # Points 0 to n - 1 are the delegates, and the next n their clusters' centres.
    points = np.concatenate([placed(clusters["point"], plan.metric), clusters["centre"]])
    space = space_of(points, plan.metric, run)
    # A doubted delegate may speak for many right labels, so its cluster still draws picks.
    pull = weights * trust
    masses = scaled(np.r_[np.zeros(n), pull])
    if candidates.sizes.astype(np.float64) @ candidates.sizes <= _MOST_PAIRS:
        samples = Lists.by_key(np.r_[np.where(eligible, groups, -1), groups], len(budgets))
        picks = space.cover(candidates, samples, budgets, masses, Coverage.empty(2 * n), run)
    else:
        delegates = Problem(space.take(np.arange(n)), candidates, budgets, scaled(pull))
        picks = solve(delegates, "medoids", run)[0].picks

    members = Lists.by_key(groups, len(budgets))
    homes = Lists.by_key(_assigned(space, picks, budgets, members, run)[0], len(picks))
    picks = _recentred(space, homes, eligible | (trust > _CENTRAL_TRUST), masses, run)

    owners, apart = _assigned(space, picks, budgets, members, run)
    rows = members.items
    mass = (weights * trusted)[rows]
    stands_for = np.bincount(owners[rows], mass, len(picks)).astype(weights.dtype)
    distances = _mean_distances(apart, clusters["spread"][rows], plan.metric)
    cost = float(mass @ distances / (mass.sum() or 1))
    doubted = int(clusters["count"][~trusted].sum() - np.count_nonzero(~trusted[picks]))
    work = run.ledger.stages
    return _with_rows(
        clusters, Selection(picks, stands_for, cost, plan.method, "approximate", work, doubted)
    )


def _weighing(table: Table) -> Table:
    if not table["weight"].any():
        raise ValueError("sample_weight must have a positive entry, got only zeros")
    return counted(table)


def _recentred(space: Space, homes: Lists, allowed: Bools, masses: Floats | None, run: Run) -> Ints:
    """For each list of clusters, the allowed delegate that is nearest to their centres."""
    centres = Lists(homes.offsets, homes.items + len(space) // 2)
    problem = Problem(space, centres, np.ones_like(homes.sizes), masses)
    return exact.most_central(problem, homes.where(allowed[homes.items]), centres, run)


def _assigned(
    space: Space, picks: Ints, budgets: Ints, members: Lists, run: Run
) -> tuple[Ints, Doubles]:
    """Each cluster's pick, by its place or -1; and for the `members`, how far off that is."""
    n = len(space) // 2
    centres = Lists(members.offsets, members.items + n)
    nearest, found = space.nearest(Lists.sized(budgets, picks), centres, 1, run)
    homes = np.full(n, -1)
    homes[picks] = np.arange(len(picks))
    homes[members.items] = homes[nearest[:, 0]]
    homes[picks] = np.arange(len(picks))  # even where another pick is nearer to its centre
    return homes, found[:, 0].astype(np.float64) * space.unit


def _judged(clusters: Table, budgets: Ints, plan: Plan, run: Run) -> tuple[Doubles, Bools]:
    """The trust in each delegate's label, and whether that is enough."""
    if plan.method != "robust":
        return np.ones(len(clusters["id"])), np.ones(len(clusters["id"]), bool)
    space = as_space(clusters["point"], plan.metric, "x", run)
    codes, wanted = grouped(clusters, True)[1], budgets if plan.by_class else None
    with run.ledger.stage("vote"):
        verdict = assess(Evidence(codes, space, curated=True), wanted, run)
    return verdict.trust, verdict.trusted


def _mean_distances(apart: Doubles, spread: Doubles, metric: str) -> Doubles:
    """From a pick to a cluster's members: exact for the squared metrics, else a little more."""
    if metric == "euclidean":
        return np.sqrt(apart**2 + spread)
    return (apart + spread) / (2 if metric == "cosine" else 1)


def _with_rows(table: Table, found: Selection) -> StreamSelection:
    """`found`, whose indices are places in `table`, with the stream's indices, rows and labels."""
    picks = found.indices
    labels = table["label"][picks] if "label" in table else None
    fields: dict[str, Any] = vars(found) | {"indices": table["id"][picks]}
    return StreamSelection(**fields, rows=table["point"][picks], labels=labels)

"""Small clusters that stand for the rows seen so far, as in BIRCH (Zhang et al. 1996).

A table of rows has the columns id, point, weight and perhaps label. A table of clusters has those
of one member, its delegate, except that weight is the whole cluster's; and besides, the members'
count, their centre, and their spread: the mean squared distance from it.
"""

import numpy as np

from pycrust import _core
from pycrust.selection import exact, search
from pycrust.selection.arrays import Doubles, Floats, Ints, as_rows
from pycrust.selection.lists import Lists
from pycrust.selection.problem import Problem
from pycrust.selection.run import Run
from pycrust.selection.solve import solve
from pycrust.selection.space import Space
from pycrust.selection.summary import Table, take
from pycrust.selection.weighting import scaled

_ROOM = 0.2  # the share of a quota that a merge leaves free, so that the next can wait
_MOST_ADDED = 2.0  # by a block's newcomers to a cluster's cost, over the mean cost of a cluster
_FARTHEST = 3.0  # that a newcomer may lie from its cluster, over the mean distance of a member
_SPARE = 8  # rows that are kept for each of a few picks, since later rows will move it


def placed(points: Floats, metric: str) -> Floats:
    """The points where `metric` grows with the Euclidean distance, in a dtype fit for means."""
    points = points.astype(np.result_type(points, np.float32), copy=False)
    if metric != "cosine":
        return points
    lengths = np.sqrt(_squares(points))
    return np.asarray(points / np.where(lengths, lengths, 1)[..., None], points.dtype)


def space_of(points: Floats, metric: str, run: Run) -> Space:
    """The space of `placed` points in which distances are proportional to `metric`."""
    native = "euclidean" if metric == "euclidean" else "sqeuclidean"
    return Space(as_rows(points, "centres", run), native)


def singletons(rows: Table, metric: str) -> Table:
    n, centres = len(rows["id"]), placed(rows["point"], metric)
    return {**rows, "count": np.ones(n, np.int64), "centre": centres, "spread": np.zeros(n)}


def merged(
    clusters: Table, old: int, groups: Lists, quotas: Ints, few: Ints, metric: str, run: Run
) -> Table:
    """At most quotas[g] clusters for each group. The first `old` were there before this block.

    New rows that fit an old cluster join it. If too many are left, medoids take in the others.
    The rows that would now serve best as few[g] picks are sure to be delegates.
    """
    crowded = groups.sizes > quotas
    if not crowded.any():
        return clusters
    space = Space(as_rows(clusters["centre"], "centres", run), "euclidean")
    owners = _joining(space, clusters, old, groups.first(groups.sizes * crowded), run)
    free = owners == np.arange(len(space))
    left = groups.where(free[groups.items])
    crowded = left.sizes > quotas
    if crowded.any():
        weights = scaled(np.bincount(owners, clusters["weight"], len(space)).astype(np.float64))
        budgets = quotas - (quotas * _ROOM).astype(np.int64)
        problem = Problem(space, left, budgets, weights).only(crowded)
        solution = solve(problem, "medoids", run, rough=True)[0]
        takers = solution.coverage.owners
        takers[solution.picks] = solution.picks  # even where an earlier pick is its duplicate
        owners = np.where(takers[owners] < 0, owners, takers[owners])
    heads = owners == np.arange(len(space))
    homes = (np.cumsum(heads) - 1)[owners]
    points = placed(clusters["point"], metric).astype(clusters["centre"].dtype, copy=False)
    pooled, delegates = _pooled(clusters, points, homes, np.flatnonzero(heads), run)
    if few.any():
        kept = groups.where(heads[groups.items]).through(homes)
        leading = _leading(pooled, points, homes, kept, few, metric, run)
        firsts = leading[np.unique(homes[leading], return_index=True)[1]]
        delegates[homes[firsts]] = firsts
    return take({name: c for name, c in clusters.items() if name not in pooled}, delegates) | pooled


def _joining(space: Space, clusters: Table, old: int, groups: Lists, run: Run) -> Ints:
    """The nearest old cluster of each new row that fits it; else the row or cluster itself.

    A row fits unless it lies far out, or the newcomers together would add much to that cluster's
    cost, as where a stream has moved on to another region.
    """
    owners, weights = np.arange(len(space)), clusters["weight"]
    earlier = groups.where(groups.items < old)
    later = groups.where((groups.items >= old) & (earlier.sizes > 0)[groups.keys()])
    if not len(later.items):
        return owners
    nearest, found = search.within_groups(space, earlier, later, run)
    apart, homes = found.astype(np.float64) * space.unit, later.keys()

    count, keys, held = len(groups.sizes), earlier.keys(), weights[earlier.items]
    costs = np.bincount(keys, held * np.sqrt(clusters["spread"][earlier.items]), count)[homes]
    added = np.bincount(nearest, weights[later.items] * apart)[nearest]
    fits = added * earlier.sizes[homes] <= _MOST_ADDED * costs
    fits &= apart * np.bincount(keys, held, count)[homes] < _FARTHEST * costs
    fits |= apart == 0
    owners[later.items[fits]] = nearest[fits]
    return owners


def _pooled(
    clusters: Table, points: Floats, homes: Ints, heads: Ints, run: Run
) -> tuple[Table, Ints]:
    """Pool the clusters of each home, and find which of their `points` is nearest to its centre."""
    weights = np.bincount(homes, clusters["weight"])
    shares = clusters["weight"] / np.where(weights, weights, 1)[homes]
    shares[heads[weights == 0]] = 1
    members = Lists.by_key(homes, len(heads))
    centres, moved, delegates = _core.pool(
        clusters["centre"], points, shares, clusters["id"], members, run.threads
    )
    pooled = {
        "weight": weights.astype(clusters["weight"].dtype),
        "count": np.bincount(homes, clusters["count"]).astype(np.int64),
        "centre": centres,
        "spread": np.bincount(homes, shares * clusters["spread"]) + moved,
    }
    return pooled, delegates


def _leading(
    pooled: Table, points: Floats, homes: Ints, groups: Lists, budgets: Ints, metric: str, run: Run
) -> Ints:
    """The `points` that would be the best picks for the `pooled` clusters, each pick's best first.

    A pick that stands for several far groups belongs between them, so its best row lies on the
    fringe of a cluster, where no centre is.
    """
    count = len(pooled["weight"])
    space = space_of(np.concatenate([pooled["centre"], points]), metric, run)
    weights = scaled(np.r_[pooled["weight"], np.zeros(len(points))])
    problem = Problem(space, groups, np.minimum(budgets, groups.sizes), weights).only(budgets > 0)
    solution = exact.medoids(problem, run, counted=False)
    places = np.full(count + 1, -1)  # the last is for clusters that have no pick
    places[solution.picks] = np.arange(problem.k)
    served = places[solution.coverage.owners[:count]]
    centres, rows = (Lists.by_key(keys, problem.k) for keys in (served, served[homes]))
    each = Problem(space, centres, np.minimum(rows.sizes, _SPARE), weights)
    return exact.most_central(each, Lists(rows.offsets, rows.items + count), centres, run) - count


def _squares(vectors: Floats) -> Doubles:
    return np.asarray(np.einsum("...d,...d->...", vectors, vectors, dtype=np.float64))

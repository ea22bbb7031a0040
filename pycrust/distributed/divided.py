"""The methods on a group that is too large for one rank.

Greedy k-medoids has two phases. Early picks each cover rows on many ranks: ranks nominate their own
medoids, as in GreeDi (Mirzasoleiman, Karbasi, Sarkar and Krause 2013), and all judge them together.
Later picks matter only nearby: the rows move so that each rank holds one region of the space, and
in a few rounds each continues the greedy there, the largest gains of all regions being accepted.
"""

from dataclasses import replace

import numpy as np

from pycrust.distributed.job import FEW_ROWS, Job, Outcome
from pycrust.distributed.region import Region
from pycrust.selection import search
from pycrust.selection.arrays import Doubles, Ints
from pycrust.selection.lists import Lists
from pycrust.selection.problem import Solution
from pycrust.selection.refine import refined
from pycrust.selection.solve import EXACT_WORK
from pycrust.selection.summary import Table, join, take

_OPENING = 64  # picks that all ranks judge together
_NOMINEES = 512  # for those, over all ranks
_JUDGES = 1 << 15  # rows, over all ranks, that are enough to estimate a sum over all rows
_SCOUTS = 1024  # and to shortlist the lowest sums
_ROUNDS = 3
_LISTED = 8  # of a round's picks for each row, when their gains are measured


def solve_divided(job: Job, table: Table, group: int, size: int, k: int) -> Outcome:
    """Pick k of the `size` rows of `group`, of which `table` is this rank's part."""
    region = Region(job, table)
    if job.method in ("central", "random") or not k:
        rows = region.candidates
        if job.method == "central" and k:
            scores = _sums(region, size, size if job.run.solver == "exact" else _JUDGES)
        else:
            scores = job.random(group).random(len(rows))
        picks = job.lowest(table["id"][rows], np.zeros_like(rows), scores, np.array([k]))["id"]
        region.announce(picks)
        return region.outcome(group, picks)

    job.solvers.add("approximate")
    picks = _opening(region, size, min(k, _OPENING))
    if k > len(picks) or (job.refine and k > 1):
        if size**2 * (table["points"].shape[1] + 40) > EXACT_WORK:
            job = job.approximating()  # as one machine would, although a region alone is small
        table = job.link.deal(table, _regions(region, picks, size))
        region = Region(job, table)
    region.announce(picks)
    picks = np.concatenate([picks, _rounds(region, k - len(picks))])
    if job.refine:
        swapped, trial = _swapped(region, table, picks), Region(job, table)
        trial.announce(swapped)
        if trial.cost() < region.cost():  # neighbours may each have relied on the other's picks
            region, picks = trial, swapped
    return region.outcome(group, picks)


def _judges(region: Region, size: int, count: int) -> tuple[Ints, Doubles]:
    """This rank's part of about `count` rows, drawn by weight, and what each then weighs."""
    job, weights = region.job, region.table["weight"]
    if size <= count:
        return region.rows, weights
    chances = np.minimum(weights / (job.total(weights.sum()) or 1) * count, 1)
    rows = np.flatnonzero(job.random(size).random(len(weights)) < chances)
    job.solvers.add("approximate")
    return rows, weights[rows] / chances[rows]


def _sums(region: Region, size: int, count: int) -> Doubles:
    """Each candidate's summed distance to the rows of all ranks, judged by `count` of them."""
    job, candidates = region.job, Lists.single(region.candidates)
    judges, weights = _judges(region, size, count)
    sums = np.zeros(len(candidates.items))
    for space, points, guests in region.meet(take(region.table, judges) | {"weight": weights}):
        scale = guests["weight"].max() or 1.0
        scaled = np.zeros(len(space), np.float32)
        scaled[points] = guests["weight"] / scale
        found = space.sums(candidates, Lists.single(points), scaled, np.array([0]), job.run)
        sums += found * scale * space.unit
    return sums


def _nominees(region: Region, size: int, k: int) -> Ints:
    """This rank's medoids; and its most central rows, which may lie at the edge of its shard."""
    job, available = region.job, len(region.candidates)
    ranks = job.link.stack(available)
    wanted = max(_NOMINEES // np.count_nonzero(ranks), k * available // ranks.sum() + 1)
    count = min(int(wanted), available)
    medoids = region.rows[:0]
    if count:
        medoids = job.approximating().solve(region.problem(count), "medoids").picks
    central = np.argsort(_sums(region, size, _SCOUTS), kind="stable")[: 1 + count // 8]
    return np.union1d(medoids, region.candidates[central])


def _opening(region: Region, size: int, k: int) -> Ints:
    """The ids of the first k picks, by the greedy over all ranks' nominees."""
    job, rows = region.job, _nominees(region, size, k)
    judges, weights = _judges(region, size, _JUDGES)
    ((space, points, nominees),) = region.meet(take(region.table, rows), piece=size)

    table = np.multiply(space.table(judges, points, job.run), space.unit, dtype=np.float64)
    current = region.distances[judges]
    picks: list[int] = []
    costs = weights @ np.minimum(table, current[:, None])
    for _ in range(k):
        totals = job.total(costs)
        totals[picks] = np.inf
        picks.append(int(np.lexsort((nominees["id"], totals))[0]))
        nearer = np.flatnonzero(table[:, picks[-1]] < current)
        before, after = table[nearer], table[nearer, picks[-1]]
        np.clip(before, after[:, None], current[nearer, None], out=before)
        costs -= weights[nearer] @ before - weights[nearer] @ after
        current[nearer] = after
    return nominees["id"][picks]


def _regions(region: Region, centres: Ints, size: int) -> Ints:
    """A rank for each row, so that ranks get equally many and near rows mostly stay together."""
    job, cells = region.job, len(centres)
    ((space, points, _),) = region.meet(take(region.table, region.find(centres)), piece=size)
    nearest = space.nearest(Lists.single(points), Lists.single(region.rows), 2, job.run)[0]
    first, second = (nearest - points[0]).T
    borders = np.bincount(first * cells + second, minlength=cells**2).reshape(cells, cells)
    chain = _chain(job.total(borders))

    # All rows of all ranks in a line, cell after cell along the chain; each region is a stretch.
    places = np.argsort(chain)[first]
    counts = job.link.stack(np.bincount(places, minlength=cells))
    starts = np.cumsum(counts.sum(0)) - counts.sum(0) + counts[: job.link.rank].sum(0)
    mine = Lists.by_key(places, cells)
    line = np.empty_like(places)
    line[mine.items] = region.rows + (starts - mine.offsets[:-1])[mine.keys()]
    return np.asarray(line * min(job.link.size, -(-size // FEW_ROWS)) // size)


def _chain(borders: Ints) -> list[int]:
    """An order of the cells that keeps neighbours together, by average-linkage clustering.

    borders[a, b] counts the rows whose nearest centre is a and whose second nearest is b.
    """
    chains = [[cell] for cell in range(len(borders))]
    sizes, shared = borders.sum(1) + 1, borders + borders.T
    while len(chains) > 1:
        closeness = np.triu((shared + 1e-6) / np.outer(sizes, sizes), 1)
        a, b = divmod(int(closeness.argmax()), len(chains))
        chains[a] += chains.pop(b)
        sizes[a] += sizes[b]
        shared[a] += shared[b]
        shared[:, a] += shared[:, b]
        sizes, shared = np.delete(sizes, b), np.delete(np.delete(shared, b, 0), b, 1)
    return chains[0]


def _rounds(region: Region, k: int) -> Ints:
    """The ids of k more picks. Between rounds, each region learns what the others now cover."""
    job, picks, mine = region.job, np.empty(0, np.int64), 0
    regions = int(np.count_nonzero(job.link.stack(len(region.rows))))
    while len(picks) < k:
        batch = min(-(-k // _ROUNDS), k - len(picks))
        available = len(region.candidates)
        count = min(max(2 * batch // regions + 4, 2 * mine), batch, available)
        rows, gains = _offer(region, count)
        offers = join(job.link.gather({"id": region.table["id"][rows], "gain": gains}))
        # A region that had more to offer might beat any gain below its last.
        bar = job.link.stack(gains[-1] if count < min(batch, available) else -1.0).max()
        offers = take(offers, np.argsort(-offers["gain"], kind="stable")[:batch])
        accepted = offers["id"][offers["gain"] >= bar]
        region.announce(accepted)
        picks, mine = np.concatenate([picks, accepted]), len(region.find(accepted))
    return picks


def _offer(region: Region, count: int) -> tuple[Ints, Doubles]:
    """This region's next picks, and by how much each lowers its cost; never more than the last."""
    if not count:
        return region.rows[:0], np.empty(0)
    problem = region.problem(count)
    rows, space = region.job.solve(problem).picks, problem.space
    # Each row's few nearest picks, in the order picked, tell when it comes nearer and by how much.
    listed = min(count, _LISTED)
    nearest, found = search.nearest(space, rows, region.rows, listed, region.job.run)
    places = np.empty(len(space), np.int64)
    places[rows] = np.arange(count)
    order = np.argsort(places[nearest])
    apart = np.minimum(found.astype(np.float64) * space.unit, region.distances[:, None])
    start = apart[:, -1] if listed < count else region.distances
    course = np.minimum.accumulate(np.c_[start, np.take_along_axis(apart, order, 1)], axis=1)
    steps = -np.diff(course) * region.table["weight"][:, None]
    gains = np.bincount(np.sort(places[nearest]).ravel(), steps.ravel(), count)
    return rows, np.sort(gains.astype(np.float64))[::-1]


def _swapped(region: Region, table: Table, picks: Ints) -> Ints:
    """The picks after each region has refined its own, with the others' held still."""
    job, rows = region.job, region.find(picks)
    if len(rows):
        problem = region.problem(len(rows))
        solution = Solution(rows, problem.start(job.run))
        kept = np.ones(len(problem.space), bool)  # the anchors follow the region's rows
        kept[region.rows] = table["kept"]
        rows = refined(replace(problem, kept=kept if kept.any() else None), solution, job.run).picks
    places = np.flatnonzero(np.isin(picks, table["id"]))
    moves = join(job.link.gather({"place": places, "id": table["id"][rows]}))
    return moves["id"][np.argsort(moves["place"])]

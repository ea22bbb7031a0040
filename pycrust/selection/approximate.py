"""The methods on a few percent of the pairs. Each takes a problem with one group of all its points.

K-medoids goes from coarse to fine. Small parts of the points nominate a few candidates for each
pick, and the greedy chooses among those. Where there are many picks, the first come from a sample.
They cut the points into cells, and a candidate for the others sees only the points that have its
cell among their nearest few. Where each pick stands for very many points, all this runs on a
sample. Last, each pick moves to the most central member of its cluster.
"""

import math

import numpy as np

from pycrust.selection import exact, search
from pycrust.selection.arrays import Ints
from pycrust.selection.cloud import Cloud, Opened
from pycrust.selection.lists import Lists
from pycrust.selection.nominees import Nominees, nominate
from pycrust.selection.problem import Problem, Solution
from pycrust.selection.run import Run
from pycrust.selection.space import Coverage

SMALL = 1024  # a group up to this size is solved exactly
_FEW_PICKS = 128  # up to these, cells save nothing
_PICKS_PER_CELL = 6
_PROBES, _ROUGH_PROBES = 4, 1  # cells that each point lists
_SCOUTS = 32
_POINTS_PER_CELL = 32  # in the sample that the cells' centres come from
_POINTS_PER_PICK, _LEAST_POINTS = 64, 3072  # in the sample that the picks come from
_POINTS_PER_NOMINEE = 4  # where there are fewer, all points are candidates
_PART = 128  # points that nominate together; twice as many in cells
_RIVALS, _JUDGES = 96, 192  # of a cluster, when its pick is recentred
_ALL_RIVALS, _ALL_JUDGES = 512, 1024  # over all clusters, where that gives each one more
_LEAST_CLUSTER = 6  # smaller ones gain nothing from recentring
_CELL_BYTES = 320  # for each point in the cells


def medoids(problem: Problem, run: Run, *, rough: bool = False) -> Solution:
    """If `rough`, cells are random, the last step is left out, and points may have nearer picks."""
    opened, k = Opened(problem, run), problem.k
    cloud, size = opened.cloud, _sample_size(opened.cloud, k, run)
    in_cells = run.holding(size * _CELL_BYTES // 2)
    in_cells.holding(size * _CELL_BYTES // 2)
    if size < len(cloud):
        surveyed = cloud.surveyed(cloud.assign(cloud.scouts(_SCOUTS, run), run))
        rows, sample = surveyed.sample(size, run)
        picks = rows[_recentred(sample, *_greedy(sample, k, in_cells, rough), run)]
        coverage = cloud.assign(picks, run, rough=True)
    else:
        picks, coverage = _greedy(cloud, k, in_cells, rough)
    if rough:
        return opened.solution(picks, coverage)
    picks = _recentred(cloud, picks, coverage, run)
    return opened.solution(picks, cloud.assign(picks, run))


def central(problem: Problem, run: Run) -> Solution:
    """Sums against a small sample make a shortlist, and sums against a larger one order it."""
    everyone, k = Cloud(problem.space, problem.weights), problem.k
    picks = problem.candidates.items
    for judges, wanted in [(512, 3 * k + 1024), (min(2048 + 2**29 // (k + 512), 32768), k)]:
        if len(picks) > wanted or wanted == k:
            rows, sample = everyone.sample(
                min(judges, run.spare // (8 * everyone.space.width + 512)), run
            )
            weights = np.zeros(len(everyone), np.float32)
            weights[rows] = 1 if sample.weights is None else sample.weights
            blocks = Lists.single(np.sort(picks)), Lists.single(rows)
            # Against all rows the sums are real, and ties must break by index.
            ranks = np.array([wanted if sample is everyone else 0])
            sums = problem.space.sums(*blocks, weights, ranks, run)
            picks = blocks[0].items[np.argsort(sums, kind="stable")[:wanted]]
    return _assigned(problem, picks, run)


def random(problem: Problem, run: Run) -> Solution:
    return _assigned(problem, exact.drawn(problem, run), run)


def _assigned(problem: Problem, picks: Ints, run: Run) -> Solution:
    chosen = np.concatenate([problem.kept_rows.items, picks])
    return Solution(picks, Cloud(problem.space).assign(chosen, run))


def _sample_size(cloud: Cloud, k: int, run: Run) -> int:
    n, least = len(cloud), _POINTS_PER_PICK * k + _LEAST_POINTS
    # A sample takes two more passes over all points, which pays only if it leaves many of them out.
    ample = n if n < 2 * least else least * 3 // 2
    size = min(ample, max(least, run.spare // (4 * _CELL_BYTES)))
    if k <= _FEW_PICKS:  # with no cells, the engine packs the whole sample
        size = min(size, max(SMALL, run.spare // (4 * cloud.space.width + 1024)))
    return size


def _greedy(cloud: Cloud, k: int, run: Run, rough: bool) -> tuple[Ints, Coverage]:
    n, cells = len(cloud), min(k // _PICKS_PER_CELL, len(cloud) // 48)
    if k > _FEW_PICKS and cells > _PROBES:
        return _in_cells(cloud, k, *_cells(cloud, cells, run, rough), run)
    nominees = Nominees(cloud.everyone, cloud.everyone)
    count = int(k * min(max(0.3 * math.sqrt(n / k), 2), 5)) + 24
    if n > _POINTS_PER_NOMINEE * count:
        scouts = cloud.scouts(_SCOUTS + k // 4, run)
        nominees = nominate(
            cloud, scouts, Cloud(cloud.space).assign(scouts, run), count, _PART, run
        )
    proxies = np.flatnonzero(nominees.proxies == cloud.everyone)
    blocks = Lists.single(nominees.rows), Lists.single(proxies)
    return nominees.cover(cloud, blocks, k, cloud.coverage(), run)


def _cells(cloud: Cloud, count: int, run: Run, rough: bool) -> tuple[Ints, Ints, Coverage]:
    """The first picks, the places among them of each point's nearest few, and the very nearest."""
    centres, sample = cloud.sample(count if rough else _POINTS_PER_CELL * count + 256, run)
    if not rough:
        centres = centres[_greedy(sample, count, run, rough)[0]]
    probes = _ROUGH_PROBES if rough else _PROBES
    near, distances = search.nearest(cloud.space, centres, cloud.everyone, probes, run)
    return centres, cloud.places(centres)[near], Coverage(near[:, 0].copy(), distances[:, 0].copy())


def _in_cells(
    cloud: Cloud, k: int, centres: Ints, listed: Ints, first: Coverage, run: Run
) -> tuple[Ints, Coverage]:
    n, cells = len(cloud), len(centres)
    # A crowded cell, as among duplicates, would bring the square back; and candidates whose lists
    # of samples find no room would be screened again and again.
    most = min(16 * n // cells, max(run.spare // (16 * n), 4 * _PICKS_PER_CELL))
    nominees = Nominees(cloud.everyone, cloud.everyone)
    count = int(k * min(1.2 * math.sqrt(n / k), 9))
    if n > _POINTS_PER_NOMINEE * count or np.bincount(listed[:, 0]).max() > most:
        count = max(min(count, most * cells), 2 * k)
        nominees = nominate(cloud, centres, first, count, 2 * _PART, run)
    homes = np.full(n, -1)
    homes[nominees.rows] = listed[nominees.rows, 0]
    homes[centres] = -1
    candidates = Lists.by_key(homes, cells)
    thinned = candidates.spread(most)
    listed[nominees.proxies != cloud.everyone] = -1
    blocks = thinned if len(thinned.items) >= k else candidates, Lists.by_key(listed, cells)
    coverage = cloud.covered(first.owners, first.distances)
    rest, coverage = nominees.cover(cloud, blocks, k - cells, coverage, run)
    return np.concatenate([centres, rest]), coverage


def _recentred(cloud: Cloud, picks: Ints, coverage: Coverage, run: Run) -> Ints:
    """The members nearest to a pick compete for its place, judged by a sample of the cluster."""
    n, k = len(cloud), len(picks)
    if n < _LEAST_CLUSTER * k:
        return picks
    clusters = cloud.clusters(picks, coverage)
    members, homes = clusters.items, clusters.keys()
    importance = cloud.surveyed(coverage).importance[members]
    shares = max(_JUDGES, _ALL_JUDGES // k) / np.bincount(homes, importance, k)
    chances = np.ones(n, np.float32)
    chances[members] = np.minimum(importance * shares[homes], 1)
    judges = clusters.where(run.random(n, k).random(len(members), np.float32) < chances[members])
    distinct = coverage.distances[members] > 0  # a copy of the pick could only tie with it
    distinct[clusters.offsets[:-1]] = True
    counts = np.minimum(clusters.sizes // 2 + 4, max(_RIVALS, _ALL_RIVALS // k))
    rivals = clusters.where(distinct).first(counts)
    cells = Problem(cloud.space, judges, np.ones(k, np.int64), cloud.reweighted(chances))
    return exact.most_central(cells, rivals, judges, run)

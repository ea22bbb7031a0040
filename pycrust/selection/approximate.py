"""The methods on a few percent of the pairs. Each takes a problem with one group of all its points.

K-medoids goes from coarse to fine. The first picks come from a sample. They cut the points into
cells, and the greedy makes the rest with each candidate seeing only the points that have its cell
among their nearest few. Where each pick stands for very many points, all this runs on a sample.
Last, each pick moves to the most central member of its cluster.
"""

from __future__ import annotations

import numpy as np

from pycrust.selection import exact, search
from pycrust.selection.arrays import Ints
from pycrust.selection.cloud import Cloud, Opened
from pycrust.selection.lists import Lists
from pycrust.selection.problem import Problem, Solution
from pycrust.selection.run import Run
from pycrust.selection.space import Coverage

SMALL = 1024  # a group up to this size is solved exactly
_PICKS_PER_CELL = 6
_PROBES = 4  # cells that each point lists
_POINTS_PER_CELL = 32  # in the sample that the cells' centres come from
_POINTS_PER_PICK, _LEAST_POINTS = 64, 3072  # in the sample that the picks come from
_CANDIDATES_PER_PICK, _LEAST_CANDIDATES = 12, 128  # where there are no cells
_RIVALS, _JUDGES = 128, 256  # of a cluster, when its pick is recentred
_ALL_RIVALS, _ALL_JUDGES = 512, 8192  # over all clusters, where that gives each one more
_LEAST_CLUSTER = 6  # smaller ones gain nothing from recentring
_CHEAP_PAIRS = 1e8  # below this, a second recentring costs next to nothing
_CELL_BYTES = 320  # for each point in the cells


def medoids(problem: Problem, run: Run, *, rough: bool = False) -> Solution:
    """If `rough`, the picks are not recentred, and a few points may have a nearer one."""
    opened, k = Opened(problem, run), problem.k
    size = min(_POINTS_PER_PICK * k + _LEAST_POINTS, len(opened.cloud))
    if k // _PICKS_PER_CELL <= _PROBES:  # with no cells, the engine packs the whole sample
        size = min(size, max(SMALL, run.spare // (4 * problem.space.width + 1024)))
    in_cells = run.holding(size * _CELL_BYTES // 2)
    in_cells.holding(size * _CELL_BYTES // 2)
    cloud = opened.cloud.surveyed(run)
    rows, sample = cloud.sample(size, run)
    picks, coverage = _greedy(sample, k, in_cells)
    if sample is not cloud:
        picks = rows[picks]
        coverage = cloud.assign(picks, run, rough=True)
    if rough:
        return opened.solution(picks, coverage)
    if len(cloud) >= _LEAST_CLUSTER * k:
        picks = _recentred(cloud, picks, coverage, run)
    if sample is not cloud and len(cloud) * k < _CHEAP_PAIRS:
        picks = _recentred(cloud, picks, cloud.assign(picks, run), run)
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


def _greedy(cloud: Cloud, k: int, run: Run) -> tuple[Ints, Coverage]:
    space, cells = cloud.space, min(k // _PICKS_PER_CELL, len(cloud) // 48)
    if len(cloud) <= SMALL or cells <= _PROBES:
        coverage, everyone = cloud.coverage(), cloud.everyone
        # Recentring makes up for a thin choice, and the later picks for that of the cells' centres.
        choice = _CANDIDATES_PER_PICK * k + _LEAST_CANDIDATES
        rows = cloud.sample(choice, run)[0] if 2 * choice < len(cloud) else everyone
        blocks = Lists.single(rows), Lists.single(everyone)
        return space.cover(*blocks, np.array([k]), cloud.weights, coverage, run), coverage

    rows, sample = cloud.sample(max(_POINTS_PER_CELL * cells, SMALL), run)
    centres = rows[_greedy(sample, cells, run)[0]]
    near, distances = search.nearest(space, centres, cloud.everyone, _PROBES, run)
    coverage = cloud.covered(near[:, 0], distances[:, 0])
    listed = cloud.places(centres)[near]
    del near, distances
    homes = listed[:, 0].copy()
    homes[centres] = -1
    # A crowded cell, as among duplicates, would bring the square back; and candidates whose lists
    # of samples find no room would be screened again and again.
    candidates = Lists.by_key(homes, cells)
    affordable = max(run.spare // (16 * len(cloud)), 4 * _PICKS_PER_CELL)
    thinned = candidates.spread(min(16 * len(cloud) // cells, affordable))
    candidates = thinned if len(thinned.items) >= k else candidates
    blocks = candidates, Lists.by_key(listed, cells)
    del listed, homes
    rest = space.cover(*blocks, np.array([k - cells]), cloud.weights, coverage, run)
    return np.concatenate([centres, rest]), coverage


def _recentred(cloud: Cloud, picks: Ints, coverage: Coverage, run: Run) -> Ints:
    """The members nearest to a pick compete for its place, judged by a sample of the cluster."""
    n, k = len(cloud), len(picks)
    clusters = cloud.clusters(picks, coverage)
    members, homes = clusters.items, clusters.keys()
    importance = cloud.importance[members]
    shares = max(_JUDGES, min(_ALL_JUDGES // k, 4096)) / np.bincount(homes, importance, k)
    chances = np.ones(n, np.float32)
    chances[members] = np.minimum(importance * shares[homes], 1)
    judges = clusters.where(run.random(n, k).random(len(members), np.float32) < chances[members])
    rivals = clusters.first(np.minimum(clusters.sizes // 2 + 4, max(_RIVALS, _ALL_RIVALS // k)))
    sums = cloud.space.sums(rivals, judges, cloud.reweighted(chances), np.ones(k, np.int64), run)
    winners = rivals.where(sums == np.minimum.reduceat(sums, rivals.offsets[:-1])[rivals.keys()])
    return winners.first(1).items

"""Improve k-medoids by swaps, as FasterPAM does (Schubert and Rousseeuw 2021), without its matrix.

A swap concerns a sample only if the newcomer is nearer than its second pick. So each round lists
the pairs within a little more than that, swaps on those lists, and checks the result. Small groups
take one round, all together, with longer lists.
"""

import math

import numpy as np

from pycrust.selection import search
from pycrust.selection.arrays import Floats, Ints
from pycrust.selection.cloud import Cloud, Opened
from pycrust.selection.lists import Lists
from pycrust.selection.problem import Problem, Solution
from pycrust.selection.run import MemoryLimitError, Run
from pycrust.selection.space import Coverage

_PROBES = 6  # a sample is paired with the clusters of this many nearest picks,
_REACH = 3  # and in those, with the candidates nearer than this one of them
_ROUNDS = 6
_LEAST_GAIN = 1e-3  # a round that saves a smaller share of the cost is the last
_CANDIDATES, _PAIRS = 1000, 3e7  # for a round, over all clusters
_THREAD_PAIRS = 2 * _CANDIDATES**2  # of small groups at a time; more would only take memory
_POINT_BYTES = 400
_SWAP_BYTES, _PAIR_BYTES = 200, 32  # for each row, and each pair, where groups are swapped whole


def check_memory(problem: Problem, run: Run) -> None:
    """Refuse a refinement that cannot fit, before the greedy has been paid for."""
    run.holding(int(problem.groups.sizes.max(initial=0)) * 2 * _POINT_BYTES)


def refined(problem: Problem, solution: Solution, run: Run) -> Solution:
    """A solution that costs no more, group by group."""
    picks, coverage = Lists.sized(problem.budgets, solution.picks.copy()), solution.coverage
    sizes = problem.groups.sizes
    wanted = (problem.budgets > 0) & (problem.budgets < problem.candidates.sizes)
    most = (run.spare - len(problem.space) * _SWAP_BYTES) // (2 * _PAIR_BYTES)
    small = wanted & (sizes <= min(_CANDIDATES, math.isqrt(max(most, 0))))
    turns = (sizes**2 * small).cumsum() // max(min(most, _THREAD_PAIRS * run.threads), 1)
    for turn in set(turns[small].tolist()):
        _swap_whole(problem.only(small & (turns == turn)), picks, coverage, run)
    for group in (wanted & ~small).nonzero()[0]:
        rows = problem.groups.at(group)
        opened = Opened(problem.on(rows, len(picks.at(group))), run)
        before = np.searchsorted(rows[opened.rows], picks.at(group))
        part = opened.solution(
            *_swapped(opened.cloud, before, run.holding(len(rows) * _POINT_BYTES))
        )
        picks.at(group)[:] = rows[part.picks]
        coverage.owners[rows] = rows[part.coverage.owners]
        coverage.distances[rows] = part.coverage.distances
    return Solution(picks.items, coverage)


def _swap_whole(whole: Problem, all_picks: Lists, coverage: Coverage, run: Run) -> None:
    """One round for all of `whole`'s groups, which are small enough to try every candidate."""
    rows, problem = whole.groups.items, whole.compact()
    space, groups, candidates = problem.space, problem.groups, problem.candidates
    places = np.empty(len(whole.space), np.int64)
    places[rows[candidates.items]] = np.arange(len(candidates.items))
    held = all_picks.first(problem.budgets).through(places)
    homes, picks = groups.keys(), held.through(candidates.items)

    trial, before = problem.start(run), coverage.distances[rows]
    farthest = np.zeros(len(problem.budgets), np.float32)
    np.maximum.at(farthest, homes, before)
    radii = np.minimum(trial.distances, 4 * farthest[homes])
    if problem.budgets.max() >= _PROBES:
        radii = np.minimum(radii, space.nearest(picks, groups, _PROBES, run)[1][:, -1])
    found = space.swap(candidates, groups, radii, problem.weights, held, run)
    problem.assign(Lists(picks.offsets, found), trial, run)

    changes = (trial.distances - before) * (1 if problem.weights is None else problem.weights)
    better = np.bincount(homes, changes, len(farthest)) < 0
    all_picks.items[better.repeat(all_picks.sizes)] = rows[found[better.repeat(problem.budgets)]]
    moved = better[homes].nonzero()[0]
    coverage.owners[rows[moved]] = rows[trial.owners[moved]]
    coverage.distances[rows[moved]] = trial.distances[moved]


def _swapped(cloud: Cloud, picks: Ints, run: Run) -> tuple[Ints, Coverage]:
    def look(picks: Ints) -> tuple[Ints, Floats, Coverage]:
        count = min(_PROBES, len(picks))
        near, distances = search.nearest(cloud.space, picks, cloud.everyone, count, run)
        return near, distances, cloud.covered(near[:, 0], distances[:, 0])

    near, distances, coverage = look(picks)
    for _ in range(_ROUNDS):
        trial = _round(cloud, picks, near, distances, run)
        if np.array_equal(trial, picks):
            break
        near, distances, outcome = look(trial)
        before, after = cloud.cost(coverage), cloud.cost(outcome)
        if after < before:
            picks, coverage = trial, outcome
        if after > before * (1 - _LEAST_GAIN):
            break
    return picks, coverage


def _round(cloud: Cloud, picks: Ints, near: Ints, distances: Floats, run: Run) -> Ints:
    n, k = len(cloud), len(picks)
    if k >= _REACH:
        radii = distances[:, _REACH - 1].copy()
    else:
        radii = np.full(n, 4 * distances.max(), np.float32)
    radii = radii if cloud.start is None else np.minimum(radii, cloud.start)
    # Numbered cluster by cluster, the samples that a swap visits share cache lines.
    offsets, order = cloud.clusters(picks, Coverage(near[:, 0], distances[:, 0]))
    space, clusters, radii = cloud.space.take(order), Lists(offsets, cloud.everyone), radii[order]
    weights = None if cloud.weights is None else cloud.weights[order]
    samples = Lists.by_key(cloud.places(picks)[near[order]], k)
    # Each candidate lists about reach × n / k samples.
    most = max(2, min(max(_CANDIDATES // k, 64), int(_PAIRS / (_REACH * n))))
    while True:
        candidates = clusters.spread(most, most // 2)
        try:
            places = Lists.single(candidates.offsets[:-1])
            return order[space.swap(candidates, samples, radii, weights, places, run)]
        except MemoryLimitError:
            if most == 2:
                raise
            most = max(2, min(most, int(clusters.sizes.max())) // 2)

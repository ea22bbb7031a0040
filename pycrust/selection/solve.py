"""Choose a solver for each group, and run a method with it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pycrust.selection import approximate, exact
from pycrust.selection.arrays import Bools
from pycrust.selection.lists import Lists
from pycrust.selection.problem import Problem, Solution
from pycrust.selection.run import Run

# Pairs times (width + 40) that "auto" still solves exactly: a few seconds on two cores.
EXACT_WORK = 4e11
_Method = Callable[[Problem, Run], Solution]
_METHODS: dict[str, tuple[_Method, _Method]] = {
    "medoids": (exact.medoids, approximate.medoids),
    "central": (exact.central, approximate.central),
    "random": (exact.random, approximate.random),
}


def solve(problem: Problem, method: str, run: Run, *, rough: bool = False) -> tuple[Solution, str]:
    """Return the solution and the name of the solver that found it.

    `rough` makes approximate k-medoids faster and less careful.
    """
    exactly, approximately = _METHODS[method]
    if method == "medoids":
        approximately = partial(approximate.medoids, rough=rough)
    solver = _choose(problem, method, run) if run.solver == "auto" else run.solver
    if solver == "exact":
        return exactly(problem, run), solver

    large: Bools = (problem.groups.sizes > approximate.SMALL) & (problem.budgets > 0)
    if large.any() and problem.groups.sizes.max() == len(problem.space):
        return approximately(problem, run), solver
    small = exactly(problem.only(~large), run)
    picks = Lists.sized(problem.budgets, np.empty(problem.k, np.int64))
    picks.items[np.repeat(~large, problem.budgets)] = small.picks
    for group in np.flatnonzero(large):
        rows, k = problem.groups.at(group), int(problem.budgets[group])
        part = approximately(problem.on(rows, k), run)
        picks.at(group)[:] = rows[part.picks]
        small.coverage.improve(rows, rows[part.coverage.owners], part.coverage.distances)
    return Solution(picks.items, small.coverage), solver


def _choose(problem: Problem, method: str, run: Run) -> str:
    if problem.space.metric == "precomputed":  # its pairs have been paid for
        return "exact"
    sizes, width = problem.groups.sizes * (problem.budgets > 0), problem.space.width
    others = problem.budgets if method == "random" else sizes
    largest = int(others.max(initial=0))
    work = float(sizes.astype(np.float64) @ others) * (width + 40)
    if method == "medoids" and width > 96 and 4 * largest**2 > run.spare:
        work *= 4  # no room to store the distances, so they are computed again and again
    packed = largest * (width * (4 if method == "central" else 2) + 256)
    return "exact" if work <= EXACT_WORK and packed <= run.spare * 0.75 else "approximate"

"""The robust method's problem: k-medoids among the rows whose labels are trusted."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from pycrust.selection.lists import Lists
from pycrust.selection.problem import Problem
from pycrust.selection.run import Run
from pycrust.selection.search import within_groups

if TYPE_CHECKING:
    from pycrust.selection.trust import Assessment

_POWER = 1.1  # at 1, all lonely rows would gain the same, and rounding would choose among them
_LEAST_WEIGHT = 0.5  # or a class that is mostly near copies would leave its other rows no say


def among_trusted(problem: Problem, verdict: Assessment) -> tuple[Problem, list[Lists], int]:
    """The problem on trusted rows; the best of the rest if those are too few; how many are left."""
    among = problem.among(verdict.trusted)
    missing = np.maximum(problem.budgets - among.candidates.sizes, 0)
    doubted = problem.candidates.where(~verdict.trusted[problem.candidates.items])
    left = len(doubted.items) - int(missing.sum())
    if not missing.any():
        return among, [], left
    fill = doubted.smallest(-verdict.trust[doubted.items], missing)
    return replace(among, budgets=problem.budgets - missing), [fill], left


def discounted(problem: Problem, run: Run) -> Problem:
    """The problem with less weight on rows that lie far from all others of their group.

    A pick covers itself, and the loneliest row gains most by that. So once k is large, plain
    k-medoids collects oddities, and trains worse heads than random picks do. Dividing a row's
    weight by the distance to its nearest neighbour takes that advantage away.
    """
    groups = problem.groups
    groups = groups.first(groups.sizes * (problem.budgets > 0) * (groups.sizes > 1))
    if not len(groups.items):
        return problem
    found = within_groups(problem.space, groups, groups, run, skip_self=True)[1]
    apart = np.maximum(found, 0, dtype=np.float64)  # precomputed ones may have rounded below
    nearer_half = Lists(groups.offsets, np.arange(len(apart))).smallest(
        apart, (groups.sizes + 1) // 2, run.threads
    )
    median = apart[nearer_half.items[nearer_half.offsets[1:] - 1]].repeat(groups.sizes)
    lonely = apart > median
    ratios = median[lonely] / apart[lonely]
    weights = np.ones(len(problem.space), np.float32)
    weights[groups.items[lonely]] = np.maximum(ratios**_POWER, _LEAST_WEIGHT)
    if problem.weights is not None:
        weights *= problem.weights
    return replace(problem, weights=weights)

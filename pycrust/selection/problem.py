"""A checked selection problem, and the exact steps that every solver shares."""

from dataclasses import dataclass, replace

import numpy as np

from pycrust.selection.arrays import Bools, Floats, Ints
from pycrust.selection.lists import Lists
from pycrust.selection.run import Run
from pycrust.selection.space import Coverage, Space


@dataclass(frozen=True)
class Problem:
    """Pick budgets[g] of the rows in groups.at(g) that are not `kept`."""

    space: Space
    groups: Lists
    budgets: Ints
    weights: Floats | None = None
    kept: Bools | None = None

    @classmethod
    def whole(
        cls, space: Space, k: int, weights: Floats | None = None, kept: Bools | None = None
    ) -> Problem:
        return cls(space, Lists.single(np.arange(len(space))), np.array([k]), weights, kept)

    @property
    def k(self) -> int:
        return int(self.budgets.sum())

    @property
    def candidates(self) -> Lists:
        groups = self.groups
        return groups if self.kept is None else groups.where(~self.kept[groups.items])

    @property
    def kept_rows(self) -> Lists:
        groups = self.groups
        return groups.first(0) if self.kept is None else groups.where(self.kept[groups.items])

    def on(self, rows: Ints, k: int) -> Problem:
        """The problem of picking k of `rows`, which become its points 0, 1, ..."""
        return replace(self, groups=Lists.single(rows), budgets=np.array([k])).compact()

    def compact(self) -> Problem:
        """The same problem without the points that are in no group: point i is groups.items[i]."""
        offsets, rows = self.groups
        weights = None if self.weights is None else self.weights[rows]
        kept = None if self.kept is None else self.kept[rows]
        groups = Lists(offsets, np.arange(len(rows)))
        return Problem(self.space.take(rows), groups, self.budgets, weights, kept)

    def among(self, rows: Bools) -> Problem:
        """The problem on these rows and the kept ones."""
        covered = rows if self.kept is None else rows | self.kept
        return replace(self, groups=self.groups.where(covered[self.groups.items]))

    def only(self, chosen: Bools) -> Problem:
        """The problem with the groups that are not `chosen` emptied."""
        groups = self.groups.first(self.groups.sizes * chosen)
        return Problem(self.space, groups, self.budgets * chosen, self.weights, self.kept)

    def assign(self, picks: Lists, coverage: Coverage, run: Run) -> None:
        """Bring `coverage` up to date with each group's `picks`."""
        if len(picks.items):
            owners, distances = self.space.nearest(picks, self.groups, 1, run)
            coverage.improve(self.groups.items, owners[:, 0], distances[:, 0])

    def start(self, run: Run) -> Coverage:
        """The coverage by the kept rows alone."""
        coverage = Coverage.empty(len(self.space))
        if self.kept is not None:
            self.assign(self.kept_rows, coverage, run)
        return coverage


@dataclass
class Solution:
    picks: Ints  # group by group
    coverage: Coverage

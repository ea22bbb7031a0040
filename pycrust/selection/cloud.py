"""One group's points as the approximate solver and the refinement see them, and samples of them."""

from dataclasses import dataclass, replace

import numpy as np

from pycrust.selection import search
from pycrust.selection.arrays import Floats, Ints
from pycrust.selection.lists import Lists
from pycrust.selection.problem import Problem, Solution
from pycrust.selection.run import Run
from pycrust.selection.space import Coverage, Space


@dataclass(frozen=True)
class Cloud:
    """Points that may all be picked. Kept rows are gone: `start` has the distances to them."""

    space: Space
    weights: Floats | None = None
    start: Floats | None = None
    remoteness: Floats | None = None  # see `surveyed`

    def __len__(self) -> int:
        return len(self.space)

    @property
    def everyone(self) -> Ints:
        return np.arange(len(self))

    def coverage(self) -> Coverage:
        """The coverage before any pick."""
        empty = Coverage.empty(len(self))
        return empty if self.start is None else Coverage(empty.owners, self.start.copy())

    def covered(self, owners: Ints, distances: Floats) -> Coverage:
        """The coverage given each point's nearest pick; -1 owns those nearer to a kept row."""
        if self.start is None:
            return Coverage(np.ascontiguousarray(owners), np.ascontiguousarray(distances))
        return Coverage(
            np.where(distances < self.start, owners, -1), np.fmin(distances, self.start)
        )

    def assign(self, picks: Ints, run: Run, *, rough: bool = False) -> Coverage:
        owners, distances = search.nearest(self.space, picks, self.everyone, 1, run, rough=rough)
        return self.covered(owners[:, 0], distances[:, 0])

    def costs(self, coverage: Coverage) -> Floats:
        return coverage.distances if self.weights is None else coverage.distances * self.weights

    def cost(self, coverage: Coverage) -> float:
        return float(self.costs(coverage).sum(dtype=np.float64))

    def places(self, picks: Ints) -> Ints:
        """Maps a point to its place among `picks`; other points, and -1, map to -1."""
        places = np.full(len(self) + 1, -1, np.int64)
        places[picks] = np.arange(len(picks))
        return places

    def scouts(self, count: int, run: Run) -> Ints:
        """Up to `count` points, drawn evenly."""
        return run.random(len(self)).choice(len(self), min(count, len(self)), replace=False)

    def surveyed(self, coverage: Coverage) -> Cloud:
        """With each point's distance in `coverage`, plus the mean of those, as its remoteness.

        Drawing in proportion to that keeps the outliers and small, far clusters that a uniform
        sample would miss, and that can hold most of the cost.
        """
        distances = coverage.distances
        mean = float(distances.mean(dtype=np.float64))
        return replace(self, remoteness=distances / np.float32(mean or 1) + np.float32(1))

    @property
    def importance(self) -> Floats:
        """Positive, so that any point can be drawn."""
        out = np.ones(len(self), np.float32) if self.remoteness is None else self.remoteness
        return out if self.weights is None else np.maximum(out * self.weights, np.float32(1e-30))

    def reweighted(self, chances: Floats) -> Floats:
        """Weights that undo each point's chance of having been drawn."""
        return np.divide(
            1 if self.weights is None else self.weights, np.minimum(chances, 1), dtype=np.float32
        )

    def sample(self, size: int, run: Run) -> tuple[Ints, Cloud]:
        """`size` points that stand for all, by priority (Duffield, Lund and Thorup 2007)."""
        if size >= len(self):
            return self.everyone, self
        importance = self.importance
        priority = importance / (1 - run.random(len(self), size).random(len(self)))
        bar = np.partition(priority, -size - 1)[-size - 1]
        rows = np.flatnonzero(priority > bar)
        weights = self.reweighted(importance / np.float32(bar))[rows]
        start, remoteness = _at(self.start, rows), _at(self.remoteness, rows)
        return rows, Cloud(self.space.take(rows), weights, start, remoteness)

    def clusters(self, picks: Ints, coverage: Coverage) -> Lists:
        """Each pick, followed by the other points that it owns, nearest first."""
        homes = self.places(picks)[coverage.owners]
        homes[picks] = np.arange(len(picks))
        # A distance's bits order as it does, and sorting integers beats an argsort.
        keys = np.abs(coverage.distances).view(np.int32).astype(np.int64) + 1
        keys[picks] = 0
        order = np.sort(keys << 31 | self.everyone) & (1 << 31) - 1
        return Lists.by_key(homes[order], len(picks)).through(order)


class Opened:
    """A problem with one group of all its points, as a cloud, and the way back."""

    def __init__(self, problem: Problem, run: Run) -> None:
        self.cloud = Cloud(problem.space, problem.weights)
        self.rows, kept = problem.candidates.items, problem.kept_rows.items
        self._by_kept: Coverage | None = None
        if len(kept):
            self._by_kept = Cloud(problem.space).assign(kept, run)
            weights, start = _at(problem.weights, self.rows), self._by_kept.distances[self.rows]
            self.cloud = Cloud(problem.space.take(self.rows), weights, start)

    def solution(self, picks: Ints, coverage: Coverage) -> Solution:
        if self._by_kept is None:
            return Solution(picks, coverage)
        self._by_kept.improve(self.rows, self.rows[coverage.owners], coverage.distances)
        return Solution(self.rows[picks], self._by_kept)


def _at(values: Floats | None, rows: Ints) -> Floats | None:
    return None if values is None else values[rows]

"""What the ranks have agreed on, and the steps that they take on their tables of rows.

A table has the columns id (the row's number over all shards), group, weight, kept and points,
and residuals too where the points are the features of factored gradients.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycrust.distributed.link import Link
from pycrust.selection.arrays import Ints, as_rows
from pycrust.selection.lists import Lists
from pycrust.selection.problem import Problem, Solution
from pycrust.selection.run import Run
from pycrust.selection.solve import solve
from pycrust.selection.space import Space
from pycrust.selection.summary import Table, join, take
from pycrust.selection.weighting import scaled

FEW_ROWS = 1024  # are not worth dividing


@dataclass(frozen=True)
class Job:
    link: Link
    run: Run
    method: str
    metric: str
    refine: bool
    bias: bool
    rows: int  # over all shards, without those that are left out
    solvers: set[str] = field(default_factory=set)  # that have run on this rank

    @property
    def share(self) -> int:
        """How many rows one rank can be expected to hold."""
        return max(-(-self.rows // self.link.size), FEW_ROWS)

    def random(self, *stream: int) -> np.random.Generator:
        return self.run.random(self.link.rank, *stream)

    def total(self, values: Any) -> Any:
        """The sum over the ranks, added in the same order on each."""
        return sum(self.link.stack(values))

    def space(self, table: Table) -> Space:
        points = as_rows(table["points"], "shard", self.run)
        if "residuals" not in table:
            return Space(points, self.metric)
        residuals = as_rows(table["residuals"], "residuals", self.run)
        return Space(points, self.metric, residuals, self.bias)

    def problem(self, table: Table, groups: Lists, budgets: Ints) -> Problem:
        weights = None if (table["weight"] == 1).all() else scaled(table["weight"])
        kept = table["kept"] if table["kept"].any() else None
        return Problem(self.space(table), groups, budgets, weights, kept)

    def approximating(self) -> Job:
        """This job, with the approximate solver unless the exact one was asked for."""
        solver = "approximate" if self.run.solver == "auto" else self.run.solver
        return replace(self, run=replace(self.run, solver=solver))

    def solve(self, problem: Problem, method: str | None = None) -> Solution:
        method = method or ("medoids" if self.method == "robust" else self.method)
        solution, solver = solve(problem, method, self.run)
        self.solvers.add(solver)
        return solution

    def lowest(self, ids: Ints, groups: Ints, scores: NDArray[Any], counts: Ints) -> Table:
        """The id and group of the counts[g] lowest scores of each group g, over all ranks."""

        def best(table: Table) -> Table:
            order = np.lexsort((table["id"], table["score"], table["group"]))
            ranked = Lists.sized(np.bincount(table["group"], minlength=len(counts)), order)
            return take(table, ranked.first(counts).items)

        found = best(join(self.link.gather(best({"id": ids, "group": groups, "score": scores}))))
        return {"id": found["id"], "group": found["group"]}


@dataclass(frozen=True)
class Outcome:
    """A rank's part of the answer: some picks in order, and how some rows are covered."""

    picks: Table  # id, group
    covered: Table  # owner (a pick's id), weight, distance

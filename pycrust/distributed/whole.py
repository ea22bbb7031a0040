"""Groups that fit one rank are moved there, and solved just as on one machine."""

import heapq

import numpy as np

from pycrust.distributed.job import Job, Outcome
from pycrust.selection.arrays import Ints
from pycrust.selection.lists import Lists
from pycrust.selection.refine import refined
from pycrust.selection.robust import discounted
from pycrust.selection.summary import Table


def solve_whole(job: Job, table: Table, sizes: Ints, budgets: Ints) -> Outcome:
    """Solve the groups whose `sizes` are not zero."""
    homes = _homes(sizes, job.link.size)
    table = job.link.deal(table, homes[table["group"]])
    groups = Lists.by_key(table["group"], len(sizes))
    problem = job.problem(table, groups, budgets * (homes == job.link.rank))
    solution = job.solve(discounted(problem, job.run) if job.method == "robust" else problem)
    if job.refine:
        solution = refined(problem, solution, job.run)
    picks, owners = solution.picks, solution.coverage.owners
    owners[picks] = picks  # even where an earlier pick is its duplicate
    rows = np.flatnonzero(owners >= 0)
    return Outcome(
        {"id": table["id"][picks], "group": table["group"][picks]},
        {
            "owner": table["id"][owners[rows]],
            "weight": table["weight"][rows],
            "distance": solution.coverage.distances[rows].astype(np.float64) * problem.space.unit,
        },
    )


def _homes(sizes: Ints, ranks: int) -> Ints:
    """Each group's rank: the largest first, to the rank with the fewest rows so far."""
    homes = np.full(len(sizes), -1)
    loads = [(0, rank) for rank in range(ranks)]
    for group in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]:
        load, homes[group] = loads[0]
        heapq.heapreplace(loads, (load + int(sizes[group]), loads[0][1]))
    return homes

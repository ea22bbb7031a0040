"""The methods, on all pairs within each group."""

from pycrust.selection.arrays import Ints
from pycrust.selection.lists import Lists
from pycrust.selection.problem import Problem, Solution
from pycrust.selection.run import Run


def medoids(problem: Problem, run: Run, *, counted: bool = True) -> Solution:
    """Greedy k-medoids, or facility location (Nemhauser, Wolsey and Fisher 1978)."""
    coverage = problem.start(run)
    blocks = (problem.candidates, problem.groups)
    picks = problem.space.cover(
        *blocks, problem.budgets, problem.weights, coverage, run, counted=counted
    )
    return Solution(picks, coverage)


def central(problem: Problem, run: Run) -> Solution:
    """The rows with the smallest summed distances, as CRUST's released code picks them."""
    return _assigned(problem, most_central(problem, problem.candidates, problem.groups, run), run)


def random(problem: Problem, run: Run) -> Solution:
    return _assigned(problem, drawn(problem, run), run)


def most_central(problem: Problem, candidates: Lists, samples: Lists, run: Run) -> Ints:
    """Each group's budget of `candidates`, in order of their summed distance to `samples`."""
    candidates = candidates.first(candidates.sizes * (problem.budgets > 0))
    sums = problem.space.sums(candidates, samples, problem.weights, problem.budgets, run)
    return candidates.smallest(sums, problem.budgets, run.threads).items


def drawn(problem: Problem, run: Run) -> Ints:
    candidates = problem.candidates
    order = run.random().permutation(len(candidates.items))
    shuffled = Lists.by_key(candidates.keys()[order], len(problem.budgets)).through(order)
    return shuffled.first(problem.budgets).through(candidates.items).items


def _assigned(problem: Problem, picks: Ints, run: Run) -> Solution:
    coverage = problem.start(run)
    problem.assign(Lists.sized(problem.budgets, picks), coverage, run)
    return Solution(picks, coverage)

"""`select`: check the arguments, set the problem, and report its solution."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pycrust._common.labels import check_classes, encode, read_labels
from pycrust.selection import checks, classes, robust
from pycrust.selection.arrays import Bools
from pycrust.selection.gradients import Gradients
from pycrust.selection.lists import Lists
from pycrust.selection.problem import Problem
from pycrust.selection.refine import check_memory, refined
from pycrust.selection.result import Selection
from pycrust.selection.run import Run
from pycrust.selection.solve import solve
from pycrust.selection.space import as_space
from pycrust.selection.weighting import kept_mask, sample_weights, scaled

METHODS = ("auto", "robust", "medoids", "central", "random")
_ROW_BYTES = 96  # the arrays with an entry for each row, in any method


def select(
    data: Any,
    k: int | float | Mapping[Any, int],
    *,
    labels: Any = None,
    method: str = "auto",
    solver: str = "auto",
    metric: str = "euclidean",
    by_class: bool = True,
    embedding: Any = None,
    sample_weight: Any = None,
    keep: Any = None,
    refine: bool = False,
    seed: int = 0,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    progress: bool | Callable[[int, int], object] | None = None,
) -> Selection:
    """Pick the k rows of `data` that best stand for all of them.

    Args:
        data: n × d, as an array or a CPU or CUDA tensor, which is read in place; or `Gradients`.
        k: a count, a share in (0, 1], or a mapping from label to count. With labels, a count is
            split in proportion to class size.
        labels: n numbers, strings or one-hot rows. `Gradients` carry their own. Numbers that look
            like a regression target, or -1 beside 0, 1, 2, ..., are refused: if they are classes,
            pass them as text or as a categorical.
        method: "medoids" (greedy k-medoids), "central" (the smallest summed distances), "robust"
            (k-medoids among the rows whose labels are trusted, with less weight on lonely ones) or
            "random". "auto" is robust with labels and medoids without.
        solver: "exact" takes time n²·d for each class; "approximate" is nearly linear in n.
            "auto" decides from the problem's size and `memory_limit`.
        metric: "euclidean", "sqeuclidean", "cosine", or "precomputed", where data[i, j] is the
            distance from sample i to candidate j.
        by_class: False solves all rows as one group.
        embedding: n rows in which the robust method's neighbours vote, in place of `data`.
        sample_weight: n values, none negative: how much each row counts. A row of weight 0 is
            left out, and is picked only if k asks for more than the others.
        keep: rows already chosen, as indices or a mask. They cover their neighbours, are not
            returned, and do not count towards k.
        refine: improve k-medoids by swaps.
        seed: for the random method and the approximate solver.
        threads: by default, the cores that this process may use. Never changes the result.
        memory_limit: bytes, or a size like "512MB", beyond the input; 2 GiB by default.
        progress: True for a bar on standard error, or a function of (picks made, k).

    Raises:
        ValueError, TypeError: for a bad argument.
        MemoryLimitError: if the job cannot fit `memory_limit`.
    """
    run = Run.of(
        threads=threads, memory_limit=memory_limit, seed=seed, solver=solver, progress=progress
    )
    gradients = isinstance(data, Gradients)
    labels = encode(data.labels) if gradients and labels is None else labels
    method = chosen_method(method, labels, embedding, checks.flag(refine, "refine"))
    points = data
    if gradients and metric != "precomputed":
        points = {"robust": data.features, "central": data.residuals}.get(method, data)
    # A function hears only of picks, and their number is not known yet.
    space = as_space(points, metric, "data", run if progress is True else run.quiet())
    n = len(space)
    run = run.holding(space.features.copied_bytes + n * _ROW_BYTES)

    given_weights, kept = sample_weights(sample_weight, n), kept_mask(keep, n)
    counted = None if given_weights is None or given_weights.all() else given_weights > 0
    given = None if labels is None else read_labels(labels, n)
    by_class = checks.flag(by_class, "by_class")
    if given is not None and (by_class or method == "robust"):
        check_classes(given, None if counted is None else given.counts(counted))
    if given is None or not by_class:
        names, groups = None, Lists.single(np.arange(n))
    else:
        names, groups = given.classes, Lists.by_key(given.codes, len(given.classes))
    problem = Problem(space, groups, groups.sizes, scaled(given_weights), kept)
    problem, fills = _budgeted(problem, k, names, counted, floor=method == "robust")
    if refine:
        check_memory(problem, run)

    doubted = 0
    with run.progress.picking(problem.k + sum(len(fill.items) for fill in fills)):
        if given is not None and method == "robust" and n:
            from pycrust.selection.trust import assess, gather

            wanted = None if names is None else problem.budgets
            with run.ledger.stage("vote"):
                evidence = gather(data if gradients else space, given.codes, metric, embedding, run)
                verdict = assess(evidence, wanted, run, counted)
            problem, fill, doubted = robust.among_trusted(problem, verdict)
            fills = fill + fills
            solution, solver = solve(robust.discounted(problem, run), "medoids", run)
        else:
            solution, solver = solve(problem, "medoids" if method == "robust" else method, run)
        if refine:
            solution = refined(problem, solution, run)
    indices = solution.picks
    if fills:
        parts = [Lists.sized(problem.budgets, indices), *fills]
        order = np.argsort(np.concatenate([part.keys() for part in parts]), kind="stable")
        indices = np.concatenate([part.items for part in parts])[order]
    weights, cost = space.weigh(indices, solution.coverage, given_weights)
    return Selection(indices, weights, cost, method, solver, run.ledger.stages, doubted)


def chosen_method(method: str, labels: Any, embedding: Any, refine: bool) -> str:
    if checks.one_of(method, "method", METHODS) == "auto":
        method = "medoids" if labels is None else "robust"
    if method == "robust" and labels is None:
        raise ValueError('method="robust" needs labels, got none')
    if embedding is not None and method != "robust":
        raise ValueError(
            f'embedding serves method="robust" with labels, but the method is {method}'
        )
    if refine and method not in ("medoids", "robust"):
        raise ValueError(f'refine serves the methods "medoids" and "robust", got {method!r}')
    return method


def _budgeted(
    problem: Problem, k: Any, names: Any, counted: Bools | None, *, floor: bool
) -> tuple[Problem, list[Lists]]:
    """The problem with its budgets, on the rows that count; and the others, if k needs any."""
    if counted is None:
        budgets = classes.budgets(k, names, problem.candidates.sizes, floor=floor)
        return replace(problem, budgets=budgets), []
    spare = problem.candidates.where(~counted[problem.candidates.items])
    problem = problem.among(counted)
    sizes = problem.candidates.sizes
    wanted = classes.budgets(k, names, sizes, floor=floor, spare=spare.sizes)
    budgets = np.minimum(wanted, sizes)
    return replace(problem, budgets=budgets), [spare.first(wanted - budgets)]

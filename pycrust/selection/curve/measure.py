"""`learning_curve`: hold some rows out, select from the rest, and train a head on the picks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pycrust._common.labels import check_classes, encode, read_labels
from pycrust.selection import checks, classes, exact, robust
from pycrust.selection.arrays import Bools, Ints
from pycrust.selection.curve.head import LinearHead
from pycrust.selection.curve.result import LearningCurve
from pycrust.selection.gradients import Gradients
from pycrust.selection.lists import Lists
from pycrust.selection.problem import Problem
from pycrust.selection.run import Run
from pycrust.selection.solve import solve
from pycrust.selection.space import as_space
from pycrust.selection.summary import COORDINATE_METRICS
from pycrust.selection.trust import Verdict, assess, gather, judge

_HELD_OUT = 0.2
_STEPS = (10, 15, 20, 30, 50, 70)  # the default sizes in each decade
# Small random subsets vary the most, and cost the least: up to this many are averaged,
_DRAWS, _DRAWN_ROWS = 5, 2000  # as far as this many rows allow
_ROW_BYTES = 160


def learning_curve(
    data: Any,
    labels: Any = None,
    *,
    sizes: Any = None,
    metric: str = "euclidean",
    embedding: Any = None,
    seed: int = 0,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    progress: bool | Callable[[int, int], object] | None = None,
) -> LearningCurve:
    """Measure how many samples are worth keeping.

    A fifth of each class is held out, with all near copies on one side. For each k, linear
    discriminants are trained on what `select` picks from the rest, and on random picks. They are
    judged on the held-out samples whose labels are trusted.

    Args:
        data: n × d, as an array or tensor; or `Gradients`, whose features are used.
        labels: n numbers, strings or one-hot rows; `Gradients` carry their own.
        sizes: the values of k, as counts or as shares of the rows that are not held out. By
            default six in each decade, from two for each class. All those rows are always tried.
        metric, embedding, seed, threads, memory_limit, progress: as for `select`. The head runs
            on NumPy's own threads.

    Example:
        curve = pycrust.learning_curve(features, labels)
        picks = pycrust.select(features, curve.suggested, labels=labels)
    """
    run = Run.of(threads=threads, memory_limit=memory_limit, seed=seed, progress=progress)
    checks.one_of(metric, "metric", COORDINATE_METRICS)
    gradients = isinstance(data, Gradients)
    if labels is None and not gradients:
        raise ValueError("labels must have one entry for each row of data, got None")
    space = as_space(data.features if gradients else data, metric, "data", run.quiet())
    n = len(space)
    run = run.holding(space.features.copied_bytes + n * _ROW_BYTES)
    check_classes(given := read_labels(encode(data.labels) if labels is None else labels, n))
    codes, count = given.codes, len(given.classes)
    if count < 2:
        raise ValueError(f"labels must have at least two classes, got {count}")

    evidence = gather(data if gradients else space, codes, metric, embedding, run.quiet())
    training, test = _split(judge(evidence, run if progress is True else run.quiet()), codes, run)
    train = np.flatnonzero(training)
    head = LinearHead(space, codes, train, run)
    groups = Lists.by_key(np.where(training, codes, -1), count)
    tried = _sizes(sizes, 2 * count, len(train))

    scores: list[tuple[float, float]] = []
    with run.progress.picking(sum(tried)):
        # Judged anew, so that no held-out label has a say in what is picked.
        verdict = assess(evidence, None, run, training)
        weights = robust.discounted(
            Problem(space, groups, groups.sizes).among(verdict.trusted), run
        ).weights
        for k in tried:
            budgets = classes.apportion(k, groups.sizes, floor=True)
            problem = Problem(space, groups, budgets, weights)
            trusted, fills, _ = robust.among_trusted(problem, verdict)
            picks = [solve(trusted, "medoids", run)[0].picks, *(fill.items for fill in fills)]
            seeds = run.random(k).integers(2**31, size=min(max(_DRAWN_ROWS // k, 1), _DRAWS))
            drawn = [exact.drawn(problem, replace(run, seed=int(seed))) for seed in seeds]
            found = [head.accuracy(rows, test) for rows in (np.concatenate(picks), *drawn)]
            scores.append((found[0], np.mean(found[1:])))
        scores.append((head.accuracy(train, test),) * 2)
    accuracy, random = np.transpose(scores)
    return LearningCurve(np.array([*tried, len(train)]), accuracy, random, train, test)


def _split(verdict: Verdict, codes: Ints, run: Run) -> tuple[Bools, Ints]:
    """Which rows to train on; and one trusted row, if it has any, of each held-out group."""
    originals = run.random().permutation(np.unique(verdict.original))
    by_class = Lists.by_key(codes[originals], int(codes.max()) + 1).through(originals)
    held = by_class.first(np.rint(_HELD_OUT * by_class.sizes).astype(np.int64)).items
    training = ~np.isin(verdict.original, held)
    trusted = np.flatnonzero(~training & (verdict.trust >= 0.5) & ~verdict.outlier)
    if not len(trusted):
        raise ValueError(
            f"data has too few samples to hold out one with a trusted label: {len(originals):,} "
            f"distinct ones in {len(by_class.sizes):,} classes"
        )
    return training, np.sort(trusted[np.unique(verdict.original[trusted], return_index=True)[1]])


def _sizes(sizes: Any, fewest: int, rows: int) -> list[int]:
    """The values of k below `rows`, ascending."""
    if sizes is None:
        steps = {step * 10**power // 10 for power in range(10) for step in _STEPS}
        return sorted(k for k in steps if fewest <= k <= 0.9 * rows)
    if isinstance(sizes, str) or not np.iterable(sizes):
        raise TypeError(f"sizes must list counts or shares, got {sizes!r:.60}")
    try:
        counts = {checks.integer(classes.count(k, rows), "k", 1) for k in sizes}
    except (TypeError, ValueError) as error:
        raise type(error)(f"sizes must suit the rows that are not held out: {error}") from None
    return sorted(counts - {rows})

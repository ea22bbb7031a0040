"""Show users which of their labels are probably wrong."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycrust._common.labels import check_classes, encode, read_labels
from pycrust.selection.arrays import Doubles, Ints
from pycrust.selection.gradients import Gradients
from pycrust.selection.lists import Lists
from pycrust.selection.run import Run
from pycrust.selection.space import as_space
from pycrust.selection.trust.evidence import gather
from pycrust.selection.trust.verdict import Verdict, judge

_ROW_BYTES = 48  # the class codes and the audit's arrays


@dataclass(frozen=True, eq=False)
class LabelAudit:
    """What `audit_labels` found in n labels.

    Attributes:
        trust: n floats in [0, 1], the estimated probability that each label is right.
        suspects: int64 indices of the samples with trust below 0.5, most suspect first.
        likely: n labels: the likeliest other class for a suspect, else the given label.
        noise_rates: for each label, the estimated share of the samples given it that are wrong.
        duplicates: the groups of near copies, each as ascending int64 indices.
        outliers: int64 indices of the samples that belong to no class.
    """

    trust: Doubles
    suspects: Ints
    likely: NDArray[Any]
    noise_rates: dict[Any, float]
    duplicates: list[Ints]
    outliers: Ints


def audit_labels(
    data: Any,
    labels: Any = None,
    *,
    embedding: Any = None,
    probabilities: Any = None,
    metric: str = "euclidean",
    seed: int = 0,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    progress: bool | Callable[[int, int], object] | None = None,
) -> LabelAudit:
    """Find the labels that are probably wrong, what they should be, and each class's noise rate.

    Each sample's class is predicted without its own label, from its 32 nearest neighbours, from
    linear discriminants, and from a model if there is one. How often labels are wrong is measured
    on the samples whose class is surest. It takes one neighbour search and O(n) besides, and needs
    neither a noise rate nor a classifier.

    Args:
        data: n x d array or tensor, or `Gradients`, whose model then has a say as well.
        labels: n numbers, strings or one-hot rows; `Gradients` carry their own.
        embedding: n rows to judge the labels by, in place of `data`.
        probabilities: n x C, from a model that has not trained on the row in question, as by
            cross-validation. The columns are the classes in the sorted order of their labels.
        metric, seed, threads, memory_limit, progress: as for `select`.
    """
    run = Run.of(threads=threads, memory_limit=memory_limit, seed=seed, progress=progress)
    classes, codes, verdict = _examine(data, labels, embedding, probabilities, metric, run)
    doubted = verdict.trust < 0.5
    suspects = np.flatnonzero(doubted).astype(np.int64)
    rates = np.bincount(codes, 1 - verdict.trust) / np.bincount(codes)
    return LabelAudit(
        trust=verdict.trust,
        suspects=suspects[np.argsort(verdict.trust[suspects], kind="stable")],
        likely=classes[np.where(doubted, verdict.rival, codes)],
        noise_rates=dict(zip(classes.tolist(), rates.tolist(), strict=True)),
        duplicates=_groups(verdict.original),
        outliers=np.flatnonzero(verdict.outlier),
    )


def label_trust(
    data: Any,
    labels: Any = None,
    *,
    embedding: Any = None,
    probabilities: Any = None,
    metric: str = "euclidean",
    seed: int = 0,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    progress: bool | Callable[[int, int], object] | None = None,
) -> Doubles:
    """The probability that each of n labels is right; low means probably wrong.

    The arguments and the method are those of `audit_labels`.
    """
    run = Run.of(threads=threads, memory_limit=memory_limit, seed=seed, progress=progress)
    return _examine(data, labels, embedding, probabilities, metric, run)[2].trust


def _examine(
    data: Any, labels: Any, embedding: Any, probabilities: Any, metric: str, run: Run
) -> tuple[NDArray[Any], Ints, Verdict]:
    """The distinct labels, each row's code and the verdict; with a warning if that is unsound."""
    if isinstance(data, Gradients):
        labels = encode(data.labels) if labels is None else labels
    elif labels is None:
        raise ValueError("labels must have one entry for each row of data, got None")
    else:
        data = as_space(data, metric, "data", run)
        run = run.holding(data.features.copied_bytes)
    run = run.holding(len(data) * _ROW_BYTES)
    check_classes(given := read_labels(labels, len(data)))
    classes, codes = given.classes, given.codes
    verdict = judge(gather(data, codes, metric, embedding, run, probabilities), run)
    if verdict.merit < 0.5:
        warnings.warn(
            "the data predicts the labels hardly better than chance, so wrong labels cannot be "
            "told from right ones; this takes more samples or a better embedding",
            RuntimeWarning,
            stacklevel=3,
        )
    return classes, codes, verdict


def _groups(originals: Ints) -> list[Ints]:
    """The rows that share an original with others, in the order of their first rows."""
    shared = np.bincount(originals)[originals] > 1
    found = encode(originals[shared])
    groups = Lists.by_key(found.codes, len(found.classes)).through(np.flatnonzero(shared))
    return sorted(map(groups.at, range(len(found.classes))), key=lambda rows: rows[0])

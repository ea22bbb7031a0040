"""Scores of a run. R[i, j] is the accuracy on experience j's classes after experience i."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike


def accuracies(predicted: ArrayLike, true: ArrayLike, majors: Sequence[ArrayLike]) -> list[float]:
    """A row of R: the accuracy on the test samples of each group of classes."""
    hits = np.equal(np.asarray(predicted), np.asarray(true))
    return [float(hits[np.isin(true, classes)].mean()) for classes in majors]


def final_accuracy(matrix: ArrayLike) -> float:
    """The mean of R's last row."""
    return float(np.asarray(matrix)[-1].mean())


def forgetting(matrix: ArrayLike) -> float | None:
    """The mean of R[j, j] − R[i, j] over all pairs i > j, or None after a single experience.

    It is negative if later experiences help, unlike the usual peak minus final.
    """
    scores = np.asarray(matrix)
    later, earlier = np.tril_indices(len(scores), -1)
    return float((scores[earlier, earlier] - scores[later, earlier]).mean()) if len(later) else None


def purity(ids: ArrayLike, corrupted: ArrayLike) -> float | None:
    """The uncorrupted share of a buffer with these `ids`, given a flag for each sample of the
    stream in order of arrival; None if the buffer is empty.
    """
    flags = np.asarray(corrupted)[np.asarray(ids)]
    return 1 - float(flags.mean()) if len(flags) else None

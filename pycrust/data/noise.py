"""Put wrong labels into a training set, and record where."""

from dataclasses import dataclass, replace

import numpy as np

from pycrust.data.samples import Array


@dataclass(frozen=True)
class Training:
    """Inputs and class numbers as a learner gets them. `corrupted` is for the metrics alone."""

    x: Array
    y: Array
    corrupted: Array

    @classmethod
    def clean(cls, x: Array, y: Array) -> Training:
        return cls(x, y, np.zeros(len(y), bool))


def relabelled(data: Training, labels: Array) -> Training:
    """`data` under other labels, such as a crowd's."""
    if labels.shape != data.y.shape:
        raise ValueError(f"labels must have shape {data.y.shape}, got {labels.shape}")
    return replace(data, y=labels, corrupted=data.corrupted | (labels != data.y))


def flipped(data: Training, rate: float, classes: int, random: np.random.Generator) -> Training:
    """`data` with a share `rate` of its labels, chosen uniformly, changed to any other class."""
    if not 0 <= rate <= 1:
        raise ValueError(f"noise must be a share from 0 to 1, got {rate}")
    rows = random.choice(len(data.y), round(rate * len(data.y)), replace=False)
    if not len(rows):
        return data
    if classes < 2:
        raise ValueError(f"flipping labels needs at least 2 classes, got {classes}")
    labels = data.y.copy()
    labels[rows] = (labels[rows] + random.integers(1, classes, len(rows))) % classes
    return relabelled(data, labels)

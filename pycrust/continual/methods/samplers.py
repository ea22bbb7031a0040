"""Three ways to pass a stream through a buffer, which the baselines pair with DivideMix."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from pycrust.continual.lesson import Lesson
from pycrust.selection.arrays import Ints
from pycrust.training.augment import Jitter, cutout, is_image


def reservoir(lesson: Lesson, held: Ints, arrived: Ints, waiting: Ints) -> Ints:
    """Riemer et al. (2018): the n-th sample takes a random slot with probability capacity / n."""
    slots = held.tolist()
    first = int(lesson.counts.sum()) - len(waiting) - len(arrived) + 1
    for n, row in enumerate(arrived.tolist(), first):
        if len(slots) < lesson.capacity:
            slots.append(row)
        elif (slot := lesson.random.integers(n)) < lesson.capacity:
            slots[slot] = row
    return np.array(slots)


def greedy_balanced(lesson: Lesson, held: Ints, arrived: Ints, waiting: Ints) -> Ints:
    """Prabhu et al. (2020), GDumb: a newcomer displaces a member of the largest class."""
    seen = lesson.counts - lesson.sizes(waiting) - lesson.sizes(arrived)
    held = held.copy()
    for row, label in zip(arrived, lesson.y[arrived], strict=True):
        sizes = lesson.sizes(np.append(held, row))
        seen[label] += 1
        if len(held) < lesson.capacity:
            held = np.append(held, row)
        elif lesson.random.random() < sizes[label] / seen[label]:
            tied = np.flatnonzero(sizes == sizes.max())
            largest = label if label in tied else lesson.random.choice(tied)
            if len(members := np.flatnonzero(lesson.y[held] == largest)):
                held[lesson.random.choice(members)] = row
    return held


def rainbow(lesson: Lesson, held: Ints, arrived: Ints, waiting: Ints) -> Ints:
    """Bang et al. (2021): evenly spaced in uncertainty within each class, once all have arrived."""
    if len(waiting):
        return held
    votes = np.zeros((len(lesson.y), len(lesson.counts)), np.int8)
    for view in _views(lesson.x):
        votes[lesson.rows, lesson.classifier.read(view)[1].argmax(1).numpy()] += 1
    order = np.argsort(-votes.max(1), kind="stable")
    share = lesson.capacity // int(np.count_nonzero(lesson.counts))
    classes = (order[lesson.y[order] == label] for label in np.unique(lesson.y))
    picks = np.concatenate(
        [rows[:: max(len(rows) // max(share, 1), 1)][:share] for rows in classes]
    )
    spare = lesson.random.permutation(np.setdiff1d(lesson.rows, picks))
    return np.concatenate([picks, spare])[: lesson.capacity]


def _views(x: Tensor) -> Iterator[Tensor]:
    """Rainbow Memory's twelve. Inputs that are not images lose more and more of their values."""
    if not is_image(x):
        yield from (cutout(x, share) for share in np.linspace(0.2, 0.75, 12))
        return
    yield from (cutout(x, pixels / min(x.shape[2:])) for pixels in (8, 16, 24, 32))
    for axis in (2, 3):
        yield torch.where(torch.rand(len(x), 1, 1, 1) < 0.5, x.flip(axis), x)
    yield from (Jitter(shift=0, turn=turn)(x) for turn in (45, 90))
    low, high = x.aminmax()
    for threshold in (0, 1 / 2, 1 / 4, 1 / 8):  # inversion, then solarisation
        yield torch.where(x - low >= threshold * (high - low), high - (x - low), x)

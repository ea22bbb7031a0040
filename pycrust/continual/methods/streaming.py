"""The schedule of the PuriDivER family: stream through the buffer, then rehearse it."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pycrust.continual.lesson import Kept, Lesson
from pycrust.selection.arrays import Doubles, Ints

# From the rows held, those that arrive, and the rows still to come, to the rows held next.
Sampler = Callable[[Lesson, Ints, Ints, Ints], Ints]


def learn(lesson: Lesson, sampler: Sampler, rehearse: Callable[[Lesson, Ints], None]) -> Kept:
    """Train on everything, stream the new data through the buffer once, then rehearse that."""
    settings = lesson.settings
    stream = lesson.random.permutation(lesson.new)
    starts = range(0, len(stream), settings.batch_size)
    epochs = settings.epochs
    if settings.pace is not None:  # the stream's steps come out of the same budget
        epochs = max(1, epochs - round(len(starts) / len(lesson.batches(lesson.rows))))
    lesson.fit(lesson.rows, epochs)
    held = lesson.rows[: lesson.old]

    def loss(start: int) -> Tensor:
        nonlocal held
        arrived, waiting = np.split(stream[start:], [settings.batch_size])
        rows = np.resize(arrived, settings.batch_size)
        if lesson.old:
            rows = np.concatenate([rows, lesson.random.choice(held, len(rows))])
        held = sampler(lesson, held, arrived, waiting)
        return lesson.cross_entropy(rows)

    lesson.trainer(1).epoch(starts, loss)
    rehearse(lesson, held)
    return Kept(held)


def warm_up(epochs: int) -> int:
    """How many of the rehearsal's epochs are plain cross-entropy: 10 of the published 40."""
    return epochs // 4


def losses(lesson: Lesson, rows: Ints, logits: Tensor) -> Doubles:
    labels = torch.from_numpy(lesson.y[rows])
    return functional.cross_entropy(logits, labels, reduction="none").double().numpy()

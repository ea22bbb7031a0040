"""Continual CRUST and its random control.

Mucllari, Raghavan and Daniels (2025), "Class-Incremental SAR ATR in Noisy and Adversarial
Environments": train on the new data and the buffer, then on a coreset of both.
"""

import numpy as np
from torch import Tensor
from torch.nn import functional

from pycrust import Gradients, select
from pycrust.continual.lesson import Kept, Lesson
from pycrust.replay.quotas import at_random, quotas
from pycrust.selection.arrays import Ints


def learn(lesson: Lesson, selector: str) -> Kept:
    """Reselect by last-layer gradients in each late epoch; keep the best-fitted coreset."""
    shares = dict(enumerate(_first_phase(lesson).tolist()))
    trainer = lesson.trainer(lesson.settings.memory_epochs)
    hits: list[Tensor] = []

    def loss(rows: Ints) -> Tensor:
        logits, labels = lesson.logits(rows), lesson.labels(rows)
        hits.append((logits.argmax(1) == labels).float().mean())
        return functional.cross_entropy(logits, labels)

    best, kept = -1.0, lesson.rows
    for _ in range(lesson.settings.memory_epochs):
        gradients = Gradients(*lesson.classifier.read(lesson.x), lesson.y)
        rows = select(gradients, shares, method=selector, **lesson.engine_options()).indices
        hits.clear()
        trainer.epoch(lesson.batches(rows), loss)
        if (accuracy := float(sum(hits)) / len(hits)) >= best:
            best, kept = accuracy, rows
    return Kept(kept)


def joint(lesson: Lesson) -> Kept:
    learn(lesson, "central")
    return Kept(lesson.rows)


def random_replay(lesson: Lesson) -> Kept:
    rows = at_random(lesson.y, _first_phase(lesson), lesson.random)
    lesson.fit(rows, lesson.settings.memory_epochs)
    return Kept(rows)


def _first_phase(lesson: Lesson) -> Ints:
    """Train on everything, class-balanced; return quotas that follow the labels seen so far."""
    sizes = lesson.sizes(lesson.rows)
    weights = sizes[lesson.y].astype(np.float64) ** -lesson.settings.balance
    lesson.fit(lesson.rows, lesson.settings.epochs, weights=weights)
    return quotas(lesson.capacity, sizes, lesson.counts)

"""PuriDivER, as published.

Bang et al. (2022), "Online Continual Learning on a Contaminated Data Stream with Blurry Task
Boundaries".
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pycrust.continual.lesson import Lesson
from pycrust.continual.methods.mixture import low_share
from pycrust.continual.methods.streaming import losses, warm_up
from pycrust.selection.arrays import Bools, Doubles, Ints
from pycrust.training.augment import cutout

_SMALLEST_GROUP = 3
_STRONG_CUTOUT = 0.5


def sample(lesson: Lesson, held: Ints, arrived: Ints, waiting: Ints) -> Ints:
    """Evict from the largest class whatever has a high loss and is much like its classmates."""
    rows = np.concatenate([held, arrived])
    if len(rows) <= lesson.capacity:
        return rows
    features, logits = lesson.classifier.read(lesson.plain(rows))
    loss, labels = losses(lesson, rows, logits), lesson.y[rows]
    diversity = 0.5 / max(1.0, loss[len(held) :].mean())
    weight = lesson.classifier.weight
    if weight is None:  # a head that is not linear singles out no features
        relevant = np.ones((logits.shape[1], features.shape[1]), bool)
    else:
        relevant = (weight > weight.mean(0)).cpu().numpy()
    alive = np.ones(len(rows), bool)
    for _ in range(len(rows) - lesson.capacity):
        label = np.bincount(labels[alive]).argmax()
        members = np.flatnonzero(alive & (labels == label))
        unit = features.numpy()[members] * relevant[label]
        unit /= np.linalg.norm(unit, axis=1, keepdims=True) + 1e-12
        score = (1 - diversity) * _z(loss[members]) + diversity * _z(unit @ unit.mean(0))
        alive[members[score.argmax()]] = False
    return rows[alive]


def rehearse(lesson: Lesson, held: Ints) -> None:
    """Each epoch, split the buffer into clean, relabelled and unlabelled samples."""
    epochs = lesson.settings.memory_epochs
    trainer = lesson.trainer(epochs)
    for epoch in range(epochs):
        groups = _split(lesson, held) if epoch >= warm_up(epochs) else None
        loss = lesson.cross_entropy if groups is None else partial(_loss, lesson, *groups)
        trainer.epoch(lesson.batches(held), loss)


def _split(lesson: Lesson, held: Ints) -> tuple[Bools, Doubles] | None:
    """Which rows are noisy, and how sure the network is of those; None if a group is too small."""
    logits = lesson.classifier.read(lesson.plain(held))[1]
    doubted = low_share(losses(lesson, held, logits)) <= 0.5
    if doubted.sum() < 2 * _SMALLEST_GROUP:
        return None
    noisy, sure = np.zeros(len(lesson.y), bool), np.zeros(len(lesson.y))
    noisy[held] = doubted
    sure[held[doubted]] = low_share(1 - logits.softmax(1).amax(1).numpy()[doubted])
    confident = np.count_nonzero(sure > 0.5)
    return (noisy, sure) if min(confident, doubted.sum() - confident) >= _SMALLEST_GROUP else None


def _loss(lesson: Lesson, noisy: Bools, sure: Doubles, batch: Ints) -> Tensor:
    """Summed over the batch's samples, which weights each group by its size."""
    clean, doubted = batch[~noisy[batch]], batch[noisy[batch]]
    x = lesson.inputs(np.concatenate([clean, doubted, doubted]))
    x = torch.cat([x[: len(batch)], cutout(x[len(batch) :], _STRONG_CUTOUT)])
    logits = lesson.classifier.logits(x).float()
    plain, weak, strong = logits.split([len(clean), len(doubted), len(doubted)])
    share = weak.new_tensor(sure[doubted])[:, None]
    given = functional.one_hot(lesson.labels(doubted), logits.shape[1])
    targets = share * weak.detach().softmax(1) + (1 - share) * given
    relabelled = functional.cross_entropy(strong, targets, reduction="none")
    rest = torch.where(share[:, 0] > 0.5, relabelled, (strong - weak).square().mean(1))
    total = functional.cross_entropy(plain, lesson.labels(clean), reduction="sum") + rest.sum()
    return total / len(batch)


def _z(values: Doubles) -> Doubles:
    scores: Doubles = (values - values.mean()) / (values.std() + 1e-12)
    return scores

"""DivideMix, on the buffer.

Li, Socher and Hoi (2020), "DivideMix: Learning with Noisy Labels as Semi-supervised Learning".
"""

import copy
import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pycrust.continual.lesson import Lesson
from pycrust.continual.methods.mixture import low_share
from pycrust.continual.methods.streaming import losses, warm_up
from pycrust.models.borrowing import borrowed
from pycrust.selection.arrays import Doubles, Ints
from pycrust.training.classifier import Classifier

_UNLABELLED_WEIGHT, _RAMP_EPOCHS, _MIXUP = 25, 16, 4


def rehearse(lesson: Lesson, held: Ints) -> None:
    """Two networks split the buffer for each other. The second is a copy, and is dropped after."""
    names = lesson.classifier.head_names()
    twin = Classifier(copy.deepcopy(lesson.classifier.model), names[0] if len(names) == 1 else None)
    twin.read(lesson.x[:2])
    pair = [lesson, replace(lesson, classifier=twin, tick=lambda: None)]
    epochs = lesson.settings.memory_epochs
    trainers = [one.trainer(epochs) for one in pair]
    for epoch in range(epochs):
        for own, peer, trainer in zip(pair, pair[::-1], trainers, strict=True):
            ramp = (epoch - warm_up(epochs)) / _RAMP_EPOCHS
            if ramp < 0:
                trainer.epoch(own.batches(held), own.cross_entropy)
                continue
            clean = np.zeros(len(lesson.y))
            clean[held] = low_share(losses(peer, held, peer.classifier.read(own.plain(held))[1]))
            loss = partial(_loss, own, peer, clean, _UNLABELLED_WEIGHT * min(ramp, 1))
            trainer.epoch(own.batches(held), loss)


def _loss(own: Lesson, peer: Lesson, clean: Doubles, weight: float, rows: Ints) -> Tensor:
    """MixMatch on two views of `rows`: refined labels for the clean, guesses for the rest."""
    x = own.inputs(np.tile(rows, 2))
    mine, theirs = (_guess(one.classifier, x) for one in (own, peer))
    share = mine.new_tensor(clean[rows])[:, None]
    given = functional.one_hot(own.labels(rows), mine.shape[1])
    targets = torch.where(share > 0.5, share * given + (1 - share) * mine, (mine + theirs) / 2)
    targets = functional.normalize(targets.square(), p=1).repeat(2, 1)
    if x.is_floating_point() or x.dtype == torch.uint8:  # token numbers cannot be mixed
        own_share = float(own.random.beta(_MIXUP, _MIXUP))
        partners = torch.randperm(len(x), device=x.device)
        x, targets = (_mixed(t, partners, max(own_share, 1 - own_share)) for t in (x, targets))

    log_p = own.classifier.logits(x).float().log_softmax(1)
    labelled = (share[:, 0] > 0.5).repeat(2)
    supervised = _mean_of(-(targets * log_p).sum(1), labelled)
    consistency = _mean_of((log_p.exp() - targets).square().mean(1), ~labelled)
    # KL(uniform ‖ mean prediction), over the classes seen so far.
    seen = torch.from_numpy(np.flatnonzero(own.counts))
    log_mean = log_p.logsumexp(0)[seen] - math.log(len(x))
    return supervised + weight * consistency - log_mean.mean() - math.log(len(seen))


def _guess(classifier: Classifier, views: Tensor) -> Tensor:
    with borrowed(classifier.model), torch.no_grad():
        return torch.stack(classifier.logits(views.clone()).float().softmax(1).chunk(2)).mean(0)


def _mixed(values: Tensor, partners: Tensor, own_share: float) -> Tensor:
    mixed = own_share * values + (1 - own_share) * values[partners]
    return mixed if values.is_floating_point() else mixed.round().to(values.dtype)


def _mean_of(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)

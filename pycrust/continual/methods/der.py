"""DER and DER++: Buzzega et al. (2020), "Dark Experience for General Continual Learning"."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pycrust.continual.lesson import Kept, Lesson
from pycrust.replay.quotas import quotas
from pycrust.selection.arrays import Ints
from pycrust.selection.trust.ranks import places

_ALPHA = 0.1


def learn(lesson: Lesson, beta: float) -> Kept:
    """Loss: CE(new) + α · MSE(logits of the buffer, as stored) + β · CE(buffer)."""
    classes, size = len(lesson.counts), lesson.settings.batch_size
    stored = lesson.columns.get("logits", torch.zeros(0, classes))
    # An output that the head has grown since then has no stored value to return to.
    stored = functional.pad(stored, (0, classes - stored.shape[1]), value=torch.nan)
    known = lesson.classifier.place(stored.isfinite())
    targets = lesson.classifier.place(stored.nan_to_num())

    def loss(rows: Ints) -> Tensor:
        past = lesson.random.choice(lesson.old, size, replace=size > lesson.old)
        new, old = lesson.logits(np.concatenate([rows, past])).split(size)
        at = torch.from_numpy(past)
        drift = functional.mse_loss(old * known[at], targets[at])
        total = functional.cross_entropy(new, lesson.labels(rows)).add(drift, alpha=_ALPHA)
        if beta:
            return total.add(functional.cross_entropy(old, lesson.labels(past)), alpha=beta)
        return total

    lesson.fit(lesson.new, lesson.settings.all_epochs, loss=loss if lesson.old else None)
    return _reservoirs(lesson, stored)


def _reservoirs(lesson: Lesson, stored: Tensor) -> Kept:
    """An equal, uniform sample of each class: those with the highest of keys drawn on arrival."""
    fresh = torch.from_numpy(lesson.random.random(len(lesson.new)))
    keys = torch.cat([lesson.columns.get("keys", fresh[:0]), fresh])
    shares = quotas(lesson.capacity, lesson.sizes(lesson.rows))
    rows: Ints = np.flatnonzero(places(keys.numpy(), lesson.y) < shares[lesson.y])
    old, new = np.split(rows, [np.searchsorted(rows, lesson.old)])
    logits = stored[old]
    if len(new):
        logits = torch.cat([logits, lesson.classifier.read(lesson.plain(new))[1]])
    return Kept(rows, {"logits": logits, "keys": keys[rows]})

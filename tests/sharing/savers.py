"""Everything that saves itself, behind one interface."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

import pycrust
from pycrust import active, continual

Y = np.arange(240) % 2
X = (np.random.default_rng(0).random((240, 4)) / 2 + Y[:, None] / 2).astype(np.float32)
BRIEF = continual.Settings(epochs=2, memory_epochs=1, batch_size=8, pace=None)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 2))


def active_learner(**options):
    return active.Learner(network(), X, epochs=2, least_steps=0, **options)


class Saver(NamedTuple):
    new: Callable
    load: Callable
    feed: Callable  # with the rows of X in a slice
    count: Callable  # how many rows it has been fed


SAVERS = {
    "stream": Saver(
        lambda: pycrust.StreamSelector(5),
        pycrust.StreamSelector.load,
        lambda stream, rows: stream.add(X[rows]),
        lambda stream: stream.result().weights.sum(),
    ),
    "buffer": Saver(
        lambda: pycrust.ReplayBuffer(10),
        pycrust.ReplayBuffer.load,
        lambda buffer, rows: buffer.update(X[rows], Y[rows]),
        lambda buffer: buffer.seen,
    ),
    "continual": Saver(
        lambda: continual.Learner(network(), "random", 10, settings=BRIEF),
        lambda path: continual.Learner.load(path, network()),
        lambda learner, rows: learner.learn((X[rows], Y[rows])),
        lambda learner: learner.counts.sum(),
    ),
    "active": Saver(
        active_learner,
        lambda path: active.Learner.load(path, network(), X),
        lambda learner, rows: learner.tell(np.arange(len(X))[rows], Y[rows]),
        lambda learner: len(learner.labelled),
    ),
}

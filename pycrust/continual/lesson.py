"""One experience as a method sees it: the samples, the network, and ways to train."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pycrust.continual.settings import Settings
from pycrust.selection.arrays import Doubles, Floats, Ints
from pycrust.training.classifier import Classifier
from pycrust.training.loop import Optimiser, Part, Trainer, draw

Loss = Callable[[Ints], Tensor]


@dataclass(frozen=True)
class Kept:
    """The rows of a lesson that form the next buffer, and anything to store with each."""

    rows: Ints
    columns: dict[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Lesson:
    """The buffer's `old` samples followed by the new ones, as `x` and `y` on the host.

    Attributes:
        ids: each sample's place in the stream of all that ever arrived.
        counts: for each output of the head, how many samples have carried that label so far.
        embedding: the user's rows for all samples, if any.
        columns: what the method stored with the old samples.
        state: tensors that the method keeps between experiences. It may add and replace entries.
    """

    classifier: Classifier
    settings: Settings
    optimiser: Optimiser
    augment: Callable[[Tensor], Tensor] | None
    capacity: int
    x: Tensor
    y: Ints
    old: int
    ids: Ints
    counts: Ints
    embedding: Floats | None
    columns: dict[str, Tensor]
    state: dict[str, Tensor]
    random: np.random.Generator
    tick: Callable[[], object]

    @property
    def rows(self) -> Ints:
        return np.arange(len(self.y))

    @property
    def new(self) -> Ints:
        return self.rows[self.old :]

    def sizes(self, rows: Ints) -> Ints:
        """How many of `rows` each class has."""
        return np.bincount(self.y[rows], minlength=len(self.counts))

    def plain(self, rows: Ints) -> Tensor:
        """The samples at `rows`, on the host."""
        return self.x.index_select(0, torch.from_numpy(rows))

    def inputs(self, rows: Ints) -> Tensor:
        """A fresh augmentation of `rows`, on the model's device."""
        x = self.classifier.place(self.plain(rows))
        return x if self.augment is None else self.augment(x)

    def logits(self, rows: Ints) -> Tensor:
        return self.classifier.logits(self.inputs(rows))

    def labels(self, rows: Ints) -> Tensor:
        return self.classifier.place(torch.from_numpy(self.y[rows]))

    def cross_entropy(self, rows: Ints) -> Tensor:
        return functional.cross_entropy(self.logits(rows), self.labels(rows))

    def batches(self, rows: Ints, weights: Doubles | None = None) -> list[Ints]:
        """One epoch's batches from `rows`."""
        steps = self.settings.steps(len(self.y) - self.old, len(rows))
        shares = np.ones(len(rows)) if weights is None else weights
        return [rows[at] for at in draw(shares, steps, self.settings.batch_size, self.random)]

    def trainer(self, epochs: int, parts: Sequence[Part] = ()) -> Trainer:
        """A fresh optimiser for a phase of `epochs`."""
        model, head = self.classifier.model, self.classifier.head_parameters()
        return Trainer(model, self.optimiser, epochs, head=head, parts=parts, tick=self.tick)

    def fit(
        self,
        rows: Ints,
        epochs: int,
        *,
        weights: Doubles | None = None,
        loss: Loss | None = None,
        parts: Sequence[Part] = (),
    ) -> None:
        """A whole phase on `rows`, by cross-entropy unless `loss` says otherwise."""
        trainer = self.trainer(epochs, parts)
        for _ in range(epochs):
            trainer.epoch(self.batches(rows, weights), loss or self.cross_entropy)

    def engine_options(self) -> dict[str, Any]:
        """For `select` and `Run.of`: as many threads as torch has, and a seed."""
        return {"threads": torch.get_num_threads(), "seed": int(self.random.integers(2**31))}

"""One round of training: gather its samples, attack them as the recipe says, and fit."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from pycrust.active.objective import Objective
from pycrust.active.pool import Pool
from pycrust.active.recipes import Recipe
from pycrust.attacks.crafting import attacked
from pycrust.attacks.inputs import Bounds
from pycrust.attacks.target import Target, attacking
from pycrust.attacks.walk import Plan
from pycrust.consolidation import EWC
from pycrust.models.reader import Reader
from pycrust.selection.arrays import Ints
from pycrust.selection.progress import Progress
from pycrust.training.loop import Optimiser, Part, Trainer, draw

_POOL_SHARE = 4  # pool samples that the γ term draws in a round, for each labelled one


@dataclass(frozen=True)
class Threat:
    """The changes that the model should withstand."""

    eps: float
    eps_l2: float
    bounds: Bounds


@dataclass(frozen=True)
class Record:
    """What a round did.

    Attributes:
        labels: how many it trained on.
        attack: the one that made its adversarial copies, if any.
        loss: the mean over its last epoch, without the penalty.
        penalty: EWC's at its end.
    """

    labels: int
    attack: str | None
    loss: float
    penalty: float


class _Penalty(Part):
    def __init__(self, ewc: EWC) -> None:
        self._ewc = ewc

    def penalty(self) -> Tensor:
        return self._ewc.penalty()


@dataclass(frozen=True)
class Round:
    """`rows` of the pool have `labels`; the last `queried` of them are new since the last round."""

    number: int
    reader: Reader
    pool: Pool
    rows: Ints
    labels: Ints
    queried: int
    recipe: Recipe
    threat: Threat
    attack: str
    random: np.random.Generator

    @cached_property
    def _noise(self) -> torch.Generator:
        return torch.Generator(self.reader.device).manual_seed(int(self.random.integers(2**63)))

    def train(self, ewc: EWC, progress: Progress) -> Record:
        x, y = self._with_copies(self._read(self.rows), torch.from_numpy(self.labels))
        known = len(x)
        x, y = self._with_pool(x, y)
        parts = [_Penalty(ewc)] if self.recipe.strength else []
        loss = self._fit(x, y, known, parts, progress)
        penalty = float(ewc.penalty().detach())
        if self.recipe.strength:
            ewc.consolidate((x[:known], y[:known]))
        copied = known > len(self.rows) or (len(x) > known and not self.recipe.batch_steps)
        return Record(len(self.rows), self.attack if copied else None, loss, penalty)

    def _fit(
        self, x: Tensor, y: Tensor, known: int, parts: list[_Penalty], progress: Progress
    ) -> float:
        """Each batch has `size` of the first `known` samples, and as many of any others."""
        recipe = self.recipe
        size = min(recipe.batch_size, max(known, 2))  # BatchNorm needs two
        steps = math.ceil(known / recipe.batch_size)
        epochs = max(recipe.epochs, math.ceil(recipe.least_steps / steps))
        assert recipe.rate is not None  # the learner has chosen one
        optimiser = Optimiser(recipe.rate, decay=None if recipe.cosine else 1.0)
        trainer = Trainer(self.reader.model, optimiser, epochs, parts=parts)
        objective = Objective(self.reader, x, y, size, recipe, self.threat.bounds, self._noise)
        with progress.stage("training", epochs) as poll:
            for epoch in range(epochs):
                # A new network that meets the whole budget at once learns to ignore its input.
                eps = self.threat.eps * (1 if self.number else (epoch + 1) / epochs)
                batches = draw(np.ones(known), steps, size, self.random)
                if len(x) > known:
                    more = draw(np.arange(len(x)) >= known, steps, size, self.random)
                    batches = list(np.hstack([batches, more]))
                loss = trainer.epoch(batches, partial(objective.loss, eps=eps))
                if poll:
                    poll(epoch + 1)
        return loss

    def _with_copies(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The labelled samples, and adversarial copies of those that the recipe attacks."""
        if not self.number or self.recipe.attacked == "none":
            return x, y
        if self.recipe.attacked == "pool":
            originals, labels = self._guessed(self.queried)
        else:
            first = len(x) - self.queried if self.recipe.attacked == "queried" else 0
            originals, labels = x[first:], y[first:]
        return torch.cat([x, self._copies(originals, labels)]), torch.cat([y, labels])

    def _with_pool(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Followed by the pool samples of the γ term, which needs a model that can label them."""
        if not self.number or not self.recipe.gamma:
            return x, y
        more, labels = self._guessed(_POOL_SHARE * len(self.rows))
        more = more if self.recipe.batch_steps else self._copies(more, labels)
        return torch.cat([x, more]), torch.cat([y, labels])

    def _guessed(self, count: int) -> tuple[Tensor, Tensor]:
        """Up to `count` random unlabelled samples, and the classes that the model gives them."""
        free = np.delete(np.arange(len(self.pool)), self.rows)
        rows = np.sort(self.random.choice(free, min(count, len(free)), replace=False))
        if not len(rows):
            return self._read(self.rows[:1])[:0], torch.zeros(0, dtype=torch.int64)
        x = self._read(rows)
        with attacking(self.reader.model), torch.no_grad():
            labels = [
                self.reader.logits(part).argmax(1) for part in x.split(self.reader.batch_size)
            ]
        return x, torch.cat(labels).cpu()

    def _copies(self, x: Tensor, y: Tensor) -> Tensor:
        eps = self.threat.eps_l2 if self.attack == "pgd_l2" else self.threat.eps
        steps = 1 if self.attack == "fgsm" else self.recipe.attack_steps
        with attacking(self.reader.model):
            plan = Plan(Target(self.reader, x, y), self.threat.bounds, eps, steps, self._noise)
            return attacked(self.attack, plan, x)

    def _read(self, rows: Ints) -> Tensor:
        x = torch.cat([part.cpu() for part in self.pool.batches(rows, self.reader.batch_size)])
        self.threat.bounds.check(x, "pool", rows)
        return x

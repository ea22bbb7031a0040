"""Ask for labels, be told them, and train a model that withstands attacks."""

import math
import os
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pycrust._common.labels import class_numbers
from pycrust.active.pool import Pool
from pycrust.active.querying import query
from pycrust.active.recipes import Recipe, as_recipe
from pycrust.active.rounds import Record, Round, Threat
from pycrust.attacks.crafting import EPS, EPS_L2, UNIT
from pycrust.attacks.inputs import Bounds
from pycrust.consolidation import EWC
from pycrust.locks import ModelOwner, model_lock, synchronized
from pycrust.models.arguments import amount
from pycrust.models.borrowing import borrowed, unwrap
from pycrust.models.reader import Reader
from pycrust.selection import checks
from pycrust.selection.arrays import Ints
from pycrust.selection.progress import Progress
from pycrust.selection.sealed import Revisions
from pycrust.selection.weighting import row_numbers
from pycrust.training import checkpoint
from pycrust.training.classifier import Classifier
from pycrust.training.defaults import optimiser_for
from pycrust.training.loop import seeded

KIND, VERSION = "pycrust active learner", 1
_WITNESSES = 64  # samples by which a saved learner knows its pool again
_ASKING, _TRAINING, _SCHEDULE = range(3)  # streams of random numbers
Listener = bool | Callable[[int, int], object] | None


class Learner(ModelOwner):
    """Active learning with adversarial training, for any classifier of one floating tensor.

    Args:
        model: trained in place, on its own device. It has an output for every class.
        pool: as in `query`. Labels come only through `tell`.
        recipe: "robust", "roal" or a `Recipe`.
        strategy: one of `STRATEGIES`; by default the recipe's.
        eps, eps_l2, bounds: the attacks' budgets and the inputs' range, as in `pycrust.attacks`.
        seed: fixes all that is random.
        head: the last layer or its name, where it cannot be found by watching the model run.
        path: a new file that is written after every `ask`, `tell` and `train`. A call that
            cannot write it, as when another learner has since, raises and changes nothing.
        changes: fields of the recipe to replace, such as `epochs` or `strength`.

    Attributes:
        history: a `Record` for each round of training.
        notes: yours to fill with anything that JSON can hold, such as class names. It is saved.
    """

    def __init__(
        self,
        model: nn.Module,
        pool: Any,
        recipe: str | Recipe = "robust",
        strategy: str | None = None,
        eps: float = EPS,
        seed: int = 0,
        *,
        eps_l2: float = EPS_L2,
        bounds: Any = UNIT,
        head: str | nn.Module | None = None,
        path: str | os.PathLike[str] | None = None,
        **changes: Any,
    ) -> None:
        if strategy is not None:
            changes["strategy"] = strategy
        self.model, self.recipe = model, as_recipe(recipe, changes)
        self.seed = checks.integer(seed, "seed", 0)
        self._network, self._pool = unwrap(model), Pool.of(pool)
        named = Classifier(model, head)
        self._head = None if head is None else named.head_names()[0]
        self._meet_pool(amount(eps, "eps"), amount(eps_l2, "eps_l2"), bounds)
        if self.recipe.rate is None:
            rate = optimiser_for(named, self._example).rate
            self.recipe = as_recipe(self.recipe, {"rate": rate})
        self._ewc = EWC(self._network, self.recipe.strength, mode="replace")
        self._labels: dict[int, int] = {}
        self._pending: list[int] = []
        self.history: list[Record] = []
        self.notes: dict[str, Any] = {}
        if path is not None and os.path.lexists(path):
            raise FileExistsError(f"{path} exists and may hold labels: resume it with Learner.load")
        self.path = None if path is None else Path(path).absolute()
        self._revisions = Revisions()
        if self.path is not None:
            self._revisions.expect(self.path)  # to be still absent
        self._commit()

    @property
    def strategy(self) -> str:
        """What `ask` goes by once the model is trained."""
        return self.recipe.strategy

    @property
    def labelled(self) -> Ints:
        """The indices that have a label, in the order told."""
        return np.fromiter(self._labels, np.int64)

    @property
    def labels(self) -> Ints:
        """Their labels."""
        return np.fromiter(self._labels.values(), np.int64)

    @property
    def pending(self) -> Ints:
        """The indices that were asked for and have no label yet."""
        return np.array(self._pending, np.int64)

    @synchronized
    def ask(self, k: int, strategy: str | None = None, *, progress: Listener = None) -> Ints:
        """k indices into the pool that have been neither told nor asked for before.

        Until the first `train` they are random, unless `strategy` names one, as for a model that
        came trained.
        """
        if strategy is None:
            strategy = self.strategy if self.history else "random"
        taken = np.concatenate([self.labelled, self.pending])
        seed = int(self._random(_ASKING, len(taken)).integers(2**32))
        options: dict[str, Any] = {"seed": seed, "head": self._head, "progress": progress}
        indices = query(self.model, self._pool, k, strategy, taken, **options)
        self._commit(_pending=self._pending + indices.tolist())
        return indices

    @synchronized
    def tell(self, indices: Any, labels: Any, *, replace: bool = False) -> None:
        """Record class numbers for any samples of the pool, asked for or not.

        Either all are recorded or, after a bad argument, none. Changing a label that was told
        before takes `replace=True`.
        """
        rows = row_numbers(indices, "indices", len(self._pool))
        replace = checks.flag(replace, "replace")
        told = dict(self._labels)
        numbers = class_numbers(labels, self._classes, rows=rows.tolist())
        for row, label in zip(rows.tolist(), numbers.tolist(), strict=True):
            if told.get(row, label) != label and not replace:
                raise ValueError(
                    f"sample {row} has the label {told[row]}, got {label}; "
                    "pass replace=True to correct it"
                )
            told[row] = label
        self._commit(_labels=told, _pending=[row for row in self._pending if row not in told])

    @synchronized
    def train(self, *, progress: Listener = None) -> Record:
        """One round on all the labels so far. After an error or Ctrl-C, the model is as it was.

        `progress` is True for a bar on standard error, or a function of (epochs done, epochs).
        """
        if not self._labels:
            raise ValueError("there is nothing to train on: tell some labels first")
        if self.path is not None:
            checkpoint.check_unchanged(self.path, KIND, VERSION, self._revisions)
        number, meter = len(self.history), Progress(progress)
        random = self._random(_TRAINING, number)
        seed = int(random.integers(2**32))
        queried = len(self._labels) - (self.history[-1].labels if number else 0)
        before = {name: value.clone() for name, value in self._network.state_dict().items()}
        ewc = self._next_ewc()
        with self._training():
            try:
                with seeded(self._network, seed):
                    reader = Reader(self._network, self._example, self._head)
                    data = self._pool, self.labelled, self.labels, queried
                    plan = self.recipe, self._threat, self._attack(number), random
                    record = Round(number, reader, *data, *plan).train(ewc, meter)
                self.history.append(record)
                self._commit(_ewc=ewc)
            except BaseException:
                del self.history[number:]
                self._network.load_state_dict(before)
                raise
        return record

    @synchronized
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the labels, the model and all else that the next round depends on.

        Raises FileExistsError if the file has changed since this learner loaded or saved it.
        """
        told = {"indices": self.labelled, "labels": self.labels, "pending": self.pending}
        bounds = self._threat.bounds
        groups: checkpoint.Groups = {
            "model": self._network.state_dict(),
            "ewc": self._ewc.state_dict(),
            "told": {name: torch.from_numpy(values) for name, values in told.items()},
            "pool": {"witnesses": self._witnesses, "low": bounds.low, "high": bounds.high},
        }
        facts = {
            "options": {
                "eps": self._threat.eps,
                "eps_l2": self._threat.eps_l2,
                "seed": self.seed,
                "head": self._head,
                **asdict(self.recipe),
            },
            "shape": [len(self._pool), *self._example.shape[1:]],
            "history": [asdict(record) for record in self.history],
            "autosave": self.path is not None and Path(self.path).resolve() == Path(path).resolve(),
            "notes": self.notes,
        }
        checkpoint.save(path, KIND, VERSION, groups, facts, self._revisions)

    @classmethod
    def load(cls, path: str | os.PathLike[str], model: nn.Module, pool: Any) -> Learner:
        """The learner saved at `path`, with its weights in `model`. The pool must be the same.

        A learner that wrote this file after every call goes on doing so.
        """
        groups, facts = checkpoint.load(path, KIND, VERSION, revisions := Revisions())
        saved, shape, pool = groups["pool"], facts["shape"], Pool.of(pool)
        example, witnesses = _witnessed(model, pool)
        if [len(pool), *example.shape[1:]] != shape or not torch.allclose(
            witnesses, saved["witnesses"], 1e-3, 1e-3 * float(witnesses.abs().mean())
        ):
            raise ValueError(
                f"{path} holds labels for another pool, of shape {tuple(shape)}, or for this one "
                "in another order; Learner.read_labels gives them"
            )
        try:
            with model_lock():
                Classifier(model).restore(groups["model"], [])
        except ValueError as error:
            raise ValueError(f"{path} was saved from another network: {error}") from None
        bounds = saved["low"].view(shape[1:]), saved["high"].view(shape[1:])
        learner = cls(model, pool, bounds=bounds, **facts["options"])
        learner._ewc.load_state_dict(groups["ewc"])
        told = {name: values.tolist() for name, values in groups["told"].items()}
        learner._labels = dict(zip(told["indices"], told["labels"], strict=True))
        learner._pending, learner.notes = told["pending"], facts["notes"]
        learner.history = [Record(**record) for record in facts["history"]]
        learner.path = Path(path).absolute() if facts["autosave"] else None
        learner._revisions = revisions
        return learner

    @staticmethod
    def read_labels(path: str | os.PathLike[str]) -> tuple[Ints, Ints]:
        """The indices and labels in a saved learner, without its model or its pool."""
        told = checkpoint.load(path, KIND, VERSION)[0]["told"]
        return told["indices"].numpy(), told["labels"].numpy()

    def _meet_pool(self, eps: float, eps_l2: float, bounds: Any) -> None:
        """Try the pool and the model now, before anybody has spent time on labels."""
        x, self._witnesses = _witnessed(self.model, self._pool)
        if not x.is_floating_point():
            raise TypeError(f"pool must be floating point, got {x.dtype}; try pool.float() / 255")
        self._threat, self._example = (
            Threat(eps, eps_l2, Bounds.of(bounds, x.shape[1:])),
            x[:2].clone(),
        )
        self._threat.bounds.check(x, "pool", _witness_rows(self._pool))
        with borrowed(self.model) as network, torch.no_grad():
            self._classes = Reader(network, x, self._head).logits(self._example).shape[1]

    def _attack(self, number: int) -> str:
        """Round 1 takes the first attack, and each comes up once before any comes up again."""
        attacks = self.recipe.attacks
        cycle, place = divmod(max(number - 1, 0), len(attacks))
        if self.recipe.order == "random":
            place = int(self._random(_SCHEDULE, cycle).permutation(len(attacks))[place])
        return attacks[place]

    def _next_ewc(self) -> EWC:
        """A calibrated copy for a round to change, which is dropped if the round fails."""
        ewc = deepcopy(self._ewc, {id(self._network): self._network})
        fisher = list(ewc.fisher.values())
        if self.recipe.calibrated and (total := math.fsum(float(f.sum()) for f in fisher)):
            ewc.strength = self.recipe.strength * sum(f.numel() for f in fisher) / total
        return ewc

    def _random(self, stream: int, number: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream, number])

    def _commit(self, **attributes: Any) -> None:
        """Set `attributes` and write the learner's own file, or do neither."""
        before = {name: getattr(self, name) for name in attributes}
        try:
            vars(self).update(attributes)
            if self.path is not None:
                self.save(self.path)
        except BaseException:
            vars(self).update(before)
            raise


def _witness_rows(pool: Pool) -> Ints:
    return np.unique(np.linspace(0, len(pool) - 1, _WITNESSES).astype(np.int64))


def _witnessed(model: nn.Module, pool: Pool) -> tuple[Tensor, Tensor]:
    """Some samples from all over the pool, and a number for each that tells it from others."""
    with borrowed(model, seed=0):  # fixes the data set's augmentations
        x = pool.read(_witness_rows(pool)).cpu()
    rows = x.reshape(len(x), -1).double()
    return x, rows @ torch.arange(rows.shape[1], dtype=torch.float64).cos()

"""What a sampler trains on in each epoch: the common part, and fixed coresets."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from pycrust import Gradients, Selection
from pycrust.models.head import Head
from pycrust.models.last_layer import read_gradients
from pycrust.models.preflight import PER_ROW_OPTIONS
from pycrust.models.ranks import Ranks
from pycrust.models.samples import Samples

ORDER, MIXUP, REVIEW, DRAW = range(4)  # independent random streams within an epoch
_FIXED_WARMUP = 5


@dataclass(frozen=True)
class Job:
    """A sampler's checked arguments. `warmup` and `every` are None where they were left out."""

    head: Head
    samples: Samples
    ranks: Ranks
    n: int
    k: Any
    picks: int
    warmup: int | None
    every: int | None
    relabel: bool
    form: str
    seed: int
    options: Mapping[str, Any]

    def random(self, epoch: int, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, epoch, *stream])

    def review_seed(self, epoch: int) -> int:
        return int(self.random(epoch, REVIEW).integers(2**31))

    def gradients(self, epoch: int) -> Gradients:
        """Run the model on this rank's shard."""
        rows = self.ranks.shard(self.n)
        bar = self.options.get("progress") is True and self.ranks.rank == 0
        shard, seed = self.samples.subset(rows), self.review_seed(epoch)
        return read_gradients(self.head, shard, self.form, seed, bar, rows.start)


class Plan(ABC):
    """Reviews the data at some epochs, and names each epoch's samples.

    Attributes:
        warmup: the epochs on all the data.
        reviewed_at: the epoch of the review in force, or -1.
        labels: all n labels, or none before they have been read.
    """

    VERSION: ClassVar[int]  # of the state

    def __init__(self, job: Job, warmup: int, every: int | None) -> None:
        self.job, self.warmup, self.every = job, warmup, every
        self.reviewed_at = -1
        self.labels = np.empty(0, np.int64)

    def settings(self) -> dict[str, Any]:
        """What must be the same on every rank, and in a state that is loaded."""
        job, schedule = self.job, {"warmup": self.warmup, "every": self.every}
        return {"samples": job.n, "k": job.picks, **schedule, "seed": job.seed}

    @abstractmethod
    def advance(self, epoch: int) -> None:
        """Review the data if `epoch` calls for another review than the one in force."""

    @abstractmethod
    def selection(self, epoch: int) -> Selection | None:
        """The samples of `epoch`, or None for all."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """The outcome of the review in force."""

    @abstractmethod
    def load(self, state: Mapping[str, Any]) -> None:
        """Take over what `state` gave."""

    def order(self, indices: NDArray[np.int64], epoch: int) -> NDArray[np.int64]:
        """A permutation of the positions in `indices`."""
        return self.job.random(epoch, ORDER).permutation(len(indices))

    def mates(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        """The rows that `indices` may be mixed with."""
        return np.arange(self.job.n)


class FixedCoresets(Plan):
    """One of `select`'s coresets, which serves until the next is selected."""

    VERSION = 1

    def __init__(self, job: Job) -> None:
        self._every = job.every or 1
        super().__init__(job, _FIXED_WARMUP if job.warmup is None else job.warmup, self._every)
        self._coreset: Selection | None = None

    def advance(self, epoch: int) -> None:
        due = epoch - (epoch - self.warmup) % self._every
        if epoch < self.warmup:
            self._coreset, self.reviewed_at = None, -1
        elif due != self.reviewed_at:
            self._reselect(due)

    def selection(self, epoch: int) -> Selection | None:
        return self._coreset

    def state(self) -> dict[str, Any]:
        if self._coreset is None:
            return {}
        return {
            "selected_at": self.reviewed_at,
            "labels": torch.tensor(self.labels),
            "indices": torch.tensor(self._coreset.indices),
            "weights": torch.tensor(self._coreset.weights),
            "cost": float(self._coreset.cost),
            "method": self._coreset.method,
            "solver": self._coreset.solver,
        }

    def load(self, state: Mapping[str, Any]) -> None:
        if "selected_at" not in state:
            return
        n, picks = self.job.n, self.job.picks
        indices, weights, labels = arrays_of(state, "indices", "weights", "labels")
        shapes = indices.shape, weights.shape, labels.shape
        known = np.intersect1d(indices, np.arange(n))
        if shapes != ((picks,), (picks,), (n,)) or len(known) != picks:
            raise ValueError(
                f"state must hold {picks} distinct indices below {n}, their weights "
                f"and all labels, got {len(known)} such indices and shapes {shapes}"
            )
        self._coreset = Selection(indices, weights, state["cost"], state["method"], state["solver"])
        self.labels, self.reviewed_at = labels, state["selected_at"]

    def _reselect(self, epoch: int) -> None:
        job, options = self.job, dict(self.job.options)
        rows = job.ranks.shard(job.n)
        with job.ranks.together(**self.settings(), epoch=epoch):
            gradients = job.gradients(epoch)
            for name in PER_ROW_OPTIONS:
                if options.get(name) is not None:
                    options[name] = options[name][rows.start : rows.stop]
        labels = job.ranks.join(labels=np.asarray(gradients.labels))["labels"]
        self._coreset = job.ranks.select(gradients, job.k, seed=job.review_seed(epoch), **options)
        self.labels, self.reviewed_at = labels, epoch


def arrays_of(state: Mapping[str, Any], *names: str) -> list[NDArray[Any]]:
    return [torch.as_tensor(state[name]).numpy(force=True).copy() for name in names]

"""Train on a coreset that follows the model, in the user's own loop."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import distributed, nn
from torch.utils.data import DataLoader

from pycrust import Selection
from pycrust.models.draws import Draw, Drawn, classmates
from pycrust.models.head import Head
from pycrust.models.last_layer import read_gradients
from pycrust.models.preflight import PER_ROW_OPTIONS, picks_of
from pycrust.models.ranks import Ranks
from pycrust.models.samples import WholeDatasetSampler, as_is, as_samples
from pycrust.selection import checks
from pycrust.selection.gradients import FORMS

STATE_VERSION = 1
_ORDER, _MIXUP, _SELECTION = range(3)  # independent random streams within an epoch
_MIXUP_BETA = (1.0, 0.1)


class CoresetSampler(WholeDatasetSampler):
    """A DataLoader's sampler that draws all samples at first, and then only a coreset of them.

    After `warmup` epochs it selects `k` samples with the current model, and again each `every`
    epochs, at the cost of one inference pass and one selection. With `method="central"` this is
    CRUST as released (Mirzasoleiman, Cao and Leskovec 2020, "Coresets for Robust Training of
    Deep Neural Networks against Noisy Labels"); `loader` adds its loss weights and mixup.

    Each pass over the sampler is the next epoch, unless `set_epoch` says which. In a
    torch.distributed job it takes the place of DistributedSampler: each rank runs the model on
    a shard, all agree on one selection, and each draws an equally long part of it.

    Args:
        model: the classifier that is being trained, wrapped or not.
        data: a Dataset, a DataLoader or a pair (x, y), whole on every rank. It may be an
            unaugmented view of the data set that the loop trains on.
        k: a count, a share or a mapping from label to count, as in `select`.
        form, head, batch_size: as in `last_layer_gradients`.
        seed: fixes the order, the selections and the mixup. The same on every rank.
        group: the ranks that train together; by default all.
        options: those of `select`, such as `method` and `embedding`.

    Attributes:
        epoch: the epoch that was last set or begun.
        selection: the coreset in use, or None during the warm-up.
    """

    def __init__(
        self,
        model: nn.Module,
        data: Any,
        k: int | float | Mapping[int, int],
        *,
        warmup: int = 5,
        every: int = 1,
        form: str = "parameters",
        head: str | nn.Module | None = None,
        batch_size: int | None = None,
        seed: int = 0,
        group: distributed.ProcessGroup | None = None,
        **options: Any,
    ) -> None:
        self._warmup = checks.integer(warmup, "warmup", 0)
        self._every = checks.integer(every, "every", 1)
        self._seed = checks.integer(seed, "seed", 0)
        self._form = checks.one_of(form, "form", FORMS)
        self._head = Head(model, head)
        self._samples = as_samples(data, batch_size)
        self._n = self._samples.indexed_count()
        self._ranks = Ranks(group)
        if self._n < self._ranks.size:
            raise ValueError(
                f"data must hold a sample for each of the {self._ranks.size} ranks, got {self._n}"
            )
        for name in ("labels", "keep"):
            if options.get(name) is not None:
                raise TypeError(f"CoresetSampler takes select's options except {name}, got {name}")
        self._k, self._options = k, options
        self._picks = picks_of(k, self._n, options)
        if self._picks == 0:
            raise ValueError(f"k must leave at least one sample to train on, got {k!r}")

        self.epoch = 0
        self.selection: Selection | None = None
        self._begun = False
        self._selected_at = -1
        self._labels = np.empty(0, np.int64)

    def set_epoch(self, epoch: int) -> None:
        """Make `epoch` the next to be drawn, and reselect if that is due. All ranks call it."""
        epoch = checks.integer(epoch, "epoch", 0)
        due = epoch - (epoch - self._warmup) % self._every
        if epoch < self._warmup:
            self.selection, self._selected_at = None, -1
        elif due != self._selected_at:
            self._reselect(due)
        self.epoch, self._begun = epoch, False

    def length(self, epoch: int) -> int:
        """How many samples this rank draws in `epoch`, for schedules that count steps."""
        return self._ranks.part_length(self._n if epoch < self._warmup else self._picks)

    def __len__(self) -> int:
        return self.length(self.epoch)

    def __iter__(self) -> Iterator[int]:
        # A generator, because a DataLoader with workers makes an iterator that it never uses.
        yield from self._begin()[0].tolist()

    def loader(
        self,
        data: Any = None,
        *,
        batch_size: int | None = None,
        weighted: bool = False,
        mixup: bool = False,
        drop_last: bool = False,
        **options: Any,
    ) -> DataLoader[Any]:
        """Return a DataLoader over this sampler that can also weight and mix its batches.

        Args:
            data: the same samples as the sampler's, as they are to be trained on (augmented,
                say); by default the sampler's own.
            weighted: yield `(batch, weights)`. Weights follow the picks' cluster sizes and sum
                to one, so the loss is `(weights * per_sample_loss).sum()`.
            mixup: from the second coreset epoch, replace each input x by λx + (1 − λ)x′, with
                one λ ~ Beta(1, 0.1) a batch and x′ drawn from all samples with x's label.
            options: DataLoader's, such as `num_workers` and `collate_fn`.
        """
        samples = as_samples(self._samples if data is None else data, batch_size)
        if samples.indexed_count() != self._n:
            raise ValueError(f"data must hold the sampler's {self._n} samples, got {samples.count}")
        if collate := options.pop("collate_fn", None):
            samples = replace(samples, collate=collate)
        samples = replace(samples, workers={**samples.workers, **options})
        return DataLoader(
            Drawn(samples),
            batch_size=None,
            sampler=_Batches(self, samples.batch_size, weighted, mixup, drop_last),
            collate_fn=as_is,
            **samples.worker_options(),
        )

    def state_dict(self) -> dict[str, Any]:
        """Numbers, strings and tensors, which `torch.load(weights_only=True)` reads back."""
        state: dict[str, Any] = {
            "version": STATE_VERSION,
            **self._settings(),
            "epoch": self.epoch,
            "begun": self._begun,
        }
        if self.selection is not None:
            state.update(
                selected_at=self._selected_at,
                labels=torch.tensor(self._labels),
                indices=torch.tensor(self.selection.indices),
                weights=torch.tensor(self.selection.weights),
                cost=float(self.selection.cost),
                method=self.selection.method,
                solver=self.selection.solver,
            )
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue after the epoch that `state` was saved in, on any number of ranks."""
        if not isinstance(state, Mapping):
            raise TypeError(f"state must come from state_dict(), got {type(state).__name__}")
        for name, expected in {"version": STATE_VERSION, **self._settings()}.items():
            if state.get(name) != expected:
                raise ValueError(f"state must have {name}={expected}, got {state.get(name)!r}")
        try:
            epoch, begun = checks.integer(state["epoch"], "state's epoch", 0), state["begun"]
            selected = "selected_at" in state
            selection, labels = self._stored(state) if selected else (None, self._labels)
        except KeyError as missing:
            raise ValueError(f"state must hold {missing}, got {sorted(state)}") from None
        self.epoch, self._begun = epoch, bool(begun)
        self.selection, self._labels = selection, labels
        self._selected_at = state.get("selected_at", -1)

    def _settings(self) -> dict[str, int]:
        return {
            "samples": self._n,
            "k": self._picks,
            "warmup": self._warmup,
            "every": self._every,
            "seed": self._seed,
        }

    def _stored(self, state: Mapping[str, Any]) -> tuple[Selection, NDArray[np.int64]]:
        indices, weights, labels = (
            torch.as_tensor(state[name]).numpy(force=True).copy()
            for name in ("indices", "weights", "labels")
        )
        shapes = indices.shape, weights.shape, labels.shape
        known = np.intersect1d(indices, np.arange(self._n))
        if shapes != ((self._picks,), (self._picks,), (self._n,)) or len(known) != self._picks:
            raise ValueError(
                f"state must hold {self._picks} distinct indices below {self._n}, their weights "
                f"and all labels, got {len(known)} such indices and shapes {shapes}"
            )
        selection = Selection(indices, weights, state["cost"], state["method"], state["solver"])
        return selection, labels

    def _random(self, epoch: int, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, epoch, *stream])

    def _reselect(self, epoch: int) -> None:
        seed = int(self._random(epoch, _SELECTION).integers(2**31))
        rows = self._ranks.shard(self._n)
        options = dict(self._options)
        bar = options.get("progress") is True and self._ranks.rank == 0
        with self._ranks.together(**self._settings(), epoch=epoch):
            shard = self._samples.subset(rows)
            gradients = read_gradients(self._head, shard, self._form, seed, bar, rows.start)
            for name in PER_ROW_OPTIONS:
                if options.get(name) is not None:
                    options[name] = options[name][rows.start : rows.stop]
        labels = self._ranks.join(np.asarray(gradients.labels), self._n)
        self.selection = self._ranks.select(gradients, self._k, seed=seed, **options)
        self._labels, self._selected_at = labels, epoch

    def _begin(self) -> tuple[NDArray[np.int64], NDArray[Any]]:
        """Start an epoch; return this rank's indices, in order, and their weights."""
        self.set_epoch(self.epoch + self._begun)
        self._begun = True
        if self.selection is None:
            indices, weights = np.arange(self._n), np.ones(self._n)
        else:
            indices, weights = self.selection.indices, self.selection.weights
        order = self._ranks.part(self._random(self.epoch, _ORDER).permutation(len(indices)))
        return indices[order], weights[order]

    def _draws(self, size: int, weighted: bool, mixup: bool) -> Iterator[Draw]:
        indices, weights = self._begin()
        random = self._random(self.epoch, _MIXUP, self._ranks.rank)
        mixing = mixup and self.epoch > self._warmup
        partners = classmates(indices, self._labels, random) if mixing else None
        for start in range(0, len(indices), size):
            batch = slice(start, start + size)
            yield Draw(
                indices[batch].tolist(),
                weights[batch].tolist() if weighted else None,
                None if partners is None else partners[batch].tolist(),
                random.beta(*_MIXUP_BETA),
            )


class _Batches(torch.utils.data.Sampler[Draw]):
    """The sampler of `CoresetSampler.loader`."""

    def __init__(
        self, sampler: CoresetSampler, size: int, weighted: bool, mixup: bool, drop_last: bool
    ) -> None:
        self._sampler, self._size = sampler, size
        self._weighted, self._mixup = weighted, mixup
        self._least = size if drop_last else 1

    def set_epoch(self, epoch: int) -> None:
        self._sampler.set_epoch(epoch)

    def __len__(self) -> int:
        return (len(self._sampler) + self._size - self._least) // self._size

    def __iter__(self) -> Iterator[Draw]:
        for draw in self._sampler._draws(self._size, self._weighted, self._mixup):
            if len(draw.indices) >= self._least:
                yield draw

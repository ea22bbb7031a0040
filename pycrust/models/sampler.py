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
from pycrust.models.batches import relabeller
from pycrust.models.draws import Draw, Drawn, classmates
from pycrust.models.fresh import FreshDraws
from pycrust.models.head import Head
from pycrust.models.plans import MIXUP, FixedCoresets, Job, Plan
from pycrust.models.preflight import picks_of
from pycrust.models.ranks import Ranks
from pycrust.models.samples import WholeDatasetSampler, as_is, as_samples
from pycrust.selection import checks
from pycrust.selection.api import METHODS
from pycrust.selection.gradients import FORMS

_MIXUP_BETA = (1.0, 0.1)


class CoresetSampler(WholeDatasetSampler):
    """A DataLoader's sampler that draws `k` samples an epoch, and leaves out wrong labels.

    By default each epoch has fresh samples, spread evenly over the data and its classes, and drawn
    the less often the less their labels are trusted. The model is run over the data only now and
    then to judge the labels, and never if there is an `embedding`.

    With one of `select`'s methods it trains on a fixed coreset between selections. "central" is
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
        method: "fresh", or "robust", "central", "medoids" or "random" as in `select`. "auto" is
            fresh, unless `solver` or `refine` asks for k-medoids.
        warmup: epochs on all the data, after which the model first runs. By default 5 for a fixed
            coreset; fresh draws have none, and judge once as many samples were drawn as there are.
        every: epochs between runs of the model. By default 1 for a fixed coreset; fresh draws wait
            ever longer.
        relabel: also draw samples whose right label is sure, under that label. It pays with an
            `embedding`, and needs the batches of `loader`.
        form, head, batch_size: as in `last_layer_gradients`.
        seed: fixes the order, the selections and the mixup. The same on every rank.
        group: the ranks that train together; by default all.
        options: those of `select`, such as `embedding` and `sample_weight`.

    Attributes:
        epoch: the epoch that was last set or begun.
        selection: that epoch's samples, or None during the warm-up.
    """

    def __init__(
        self,
        model: nn.Module,
        data: Any,
        k: int | float | Mapping[int, int],
        *,
        method: str = "auto",
        warmup: int | None = None,
        every: int | None = None,
        relabel: bool = False,
        form: str = "parameters",
        head: str | nn.Module | None = None,
        batch_size: int | None = None,
        seed: int = 0,
        group: distributed.ProcessGroup | None = None,
        **options: Any,
    ) -> None:
        self._method = checks.one_of(method, "method", ("fresh", *METHODS))
        samples, ranks = as_samples(data, batch_size), Ranks(group)
        if (n := samples.indexed_count()) < ranks.size:
            raise ValueError(f"data must hold a sample for each of the {ranks.size} ranks, got {n}")
        for name in ("labels", "keep"):
            if options.get(name) is not None:
                raise TypeError(f"CoresetSampler takes select's options except {name}, got {name}")
        solving = options.get("solver", "auto") != "auto" or options.get("refine")
        if method == "fresh" and solving:
            raise ValueError('solver and refine serve k-medoids, but the method is "fresh"')
        fresh = method in ("auto", "fresh") and not solving
        if checks.flag(relabel, "relabel") and (not fresh or isinstance(k, Mapping)):
            raise ValueError('relabel needs method="fresh", and k as a count or a share')
        options = options if fresh else {**options, "method": method}
        self._job = Job(
            Head(model, head),
            samples,
            ranks,
            n,
            k,
            picks=picks_of(k, n, options),
            warmup=None if warmup is None else checks.integer(warmup, "warmup", 0),
            every=None if every is None else checks.integer(every, "every", 1),
            relabel=relabel,
            form=checks.one_of(form, "form", FORMS),
            seed=checks.integer(seed, "seed", 0),
            options=options,
        )
        if self._job.picks == 0:
            raise ValueError(f"k must leave at least one sample to train on, got {k!r}")
        self._plan: Plan = FreshDraws(self._job) if fresh else FixedCoresets(self._job)
        self.epoch, self._begun = 0, False

    @property
    def selection(self) -> Selection | None:
        return self._plan.selection(self.epoch)

    @property
    def trust(self) -> NDArray[np.float64] | None:
        """From 0 to 1 for each label, once fresh draws have judged them; otherwise None."""
        return self._plan.trust if isinstance(self._plan, FreshDraws) else None

    def set_epoch(self, epoch: int) -> None:
        """Make `epoch` the next to be drawn, and run the model if due. All ranks call it."""
        epoch = checks.integer(epoch, "epoch", 0)
        self._plan.advance(epoch)
        self.epoch, self._begun = epoch, False

    def length(self, epoch: int) -> int:
        """How many samples this rank draws in `epoch`, for schedules that count steps."""
        job = self._job
        return job.ranks.part_length(job.n if epoch < self._plan.warmup else job.picks)

    def __len__(self) -> int:
        return self.length(self.epoch)

    def __iter__(self) -> Iterator[int]:
        # A generator, because a DataLoader with workers makes an iterator that it never uses.
        yield from self._job.ranks.part(self._indices()).tolist()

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
            weighted: yield `(batch, weights)`. Weights sum to one, so the loss is
                `(weights * per_sample_loss).sum()`. Those of a fixed coreset follow its clusters'
                sizes; those of fresh draws are equal.
            mixup: once the labels are read and the first epoch after the warm-up is over, replace
                each input x by λx + (1 − λ)x′, with one λ ~ Beta(1, 0.1) a batch. x′ has x's
                label; it is any such sample, or for fresh draws one of the epoch's.
            options: DataLoader's, such as `num_workers` and `collate_fn`.
        """
        samples = as_samples(self._job.samples if data is None else data, batch_size)
        if samples.indexed_count() != (n := self._job.n):
            raise ValueError(f"data must hold the sampler's {n} samples, got {samples.count}")
        if collate := options.pop("collate_fn", None):
            samples = replace(samples, collate=collate)
        samples = replace(samples, workers={**samples.workers, **options})
        return DataLoader(
            Drawn(samples, relabeller(self._job.head.model) if self._job.relabel else None),
            batch_size=None,
            sampler=_Batches(self, samples.batch_size, weighted, mixup, drop_last),
            collate_fn=as_is,
            **samples.worker_options(),
        )

    def state_dict(self) -> dict[str, Any]:
        """Numbers, strings and tensors, which `torch.load(weights_only=True)` reads back."""
        plan, place = self._plan, {"epoch": self.epoch, "begun": self._begun}
        return {"version": plan.VERSION, **plan.settings(), **place, **plan.state()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue after the epoch that `state` was saved in, on any number of ranks.

        A sampler that names no method continues a run on fixed coresets with "robust".
        """
        if not isinstance(state, Mapping):
            raise TypeError(f"state must come from state_dict(), got {type(state).__name__}")
        fixed = isinstance(self._plan, FixedCoresets)
        if self._method == "auto" and not self._job.relabel:
            fixed |= state.get("version") == FixedCoresets.VERSION
        plan = FixedCoresets(self._job) if fixed else FreshDraws(self._job)
        for name, expected in {"version": plan.VERSION, **plan.settings()}.items():
            if state.get(name) != expected:
                raise ValueError(f"state must have {name}={expected}, got {state.get(name)!r}")
        try:
            epoch, begun = checks.integer(state["epoch"], "state's epoch", 0), state["begun"]
            plan.load(state)
        except KeyError as missing:
            raise ValueError(f"state must hold {missing}, got {sorted(state)}") from None
        self._plan, self.epoch, self._begun = plan, epoch, bool(begun)

    def _indices(self) -> NDArray[np.int64]:
        """`_whole_epoch` for a loop that fetches the samples itself."""
        if self._job.relabel:
            raise TypeError(
                "a sampler with relabel=True gives its labels only through its loader()"
            )
        return self._whole_epoch()[0]

    def _whole_epoch(self) -> tuple[NDArray[np.int64], NDArray[Any]]:
        """Start an epoch; return the indices of all ranks, in order, and their weights."""
        self.set_epoch(self.epoch + self._begun)
        self._begun = True
        if (selection := self.selection) is None:
            indices, weights = np.arange(self._job.n), np.ones(self._job.n)
        else:
            indices, weights = selection.indices, selection.weights
        order = self._plan.order(indices, self.epoch)
        return indices[order], weights[order]

    def _draws(self, size: int, weighted: bool, mixup: bool) -> Iterator[Draw]:
        whole, weights = self._whole_epoch()
        plan, ranks = self._plan, self._job.ranks
        indices, weights = ranks.part(whole), ranks.part(weights)
        random = self._job.random(self.epoch, MIXUP, ranks.rank)
        mixing = mixup and self.epoch > plan.warmup and len(plan.labels)
        partners = classmates(indices, plan.mates(whole), plan.labels, random) if mixing else None
        relabelling = self._job.relabel and len(plan.labels)
        for start in range(0, len(indices), size):
            batch = slice(start, start + size)
            yield Draw(
                indices[batch].tolist(),
                weights[batch].tolist() if weighted else None,
                None if partners is None else partners[batch].tolist(),
                random.beta(*_MIXUP_BETA),
                plan.labels[indices[batch]].tolist() if relabelling else None,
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

"""Fresh samples in each epoch, drawn by how far their labels are trusted."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from pycrust import Selection
from pycrust._common.arrays import on_host
from pycrust._common.labels import encode
from pycrust.models import spread
from pycrust.models.batches import batches, class_tensor
from pycrust.models.borrowing import borrowed
from pycrust.models.caution import tempered
from pycrust.models.plans import DRAW, ORDER, REVIEW, Job, Plan, arrays_of
from pycrust.selection import classes
from pycrust.selection.arrays import Doubles, Floats, Ints
from pycrust.selection.run import Run
from pycrust.selection.trust import Verdict, gather, judge
from pycrust.selection.weighting import sample_weights

# Running the model over the data takes a third as long as training on it. So the second judgement
# waits for this many times n samples, and each later one twice as long as the one before.
_FIRST_GAP = 6
_SURE = 0.7  # of a correction; over nine in ten of those that reach it are right
_LEAST_TRUST = 1e-9  # so that a doubted row still comes before one of weight 0
_ROWS_PER_JUDGE = 50_000  # a rank that judged far fewer would find too few classmates


class FreshDraws(Plan):
    """Draws each sample at a rate that follows the trust in its label.

    Attributes:
        trust: of each label, or None before the first judgement.
    """

    VERSION = 2

    def __init__(self, job: Job) -> None:
        super().__init__(job, job.warmup or 0, job.every)
        self._embedding, self._by_label = job.options.get("embedding"), isinstance(job.k, Mapping)
        # Features that training leaves alone need only one judgement, and can have it at once.
        fixed = self._fixed = self._embedding is not None or _trains_one_layer(job.head.model)
        self._once = self._embedding is not None or (fixed and job.every is None)
        self._first = self.warmup if fixed or job.warmup is not None else self._epochs_for(1)
        weights = sample_weights(job.options.get("sample_weight"), job.n)
        self._weights = np.ones(job.n) if weights is None else weights / weights.max()
        self._rates = spread.rates_of(self._weights, job.picks)
        self.trust: Doubles | None = None

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "relabel": self.job.relabel or None}

    def advance(self, epoch: int) -> None:
        if self._ready(epoch):
            return
        if (due := self._due(epoch)) >= 0:
            self._adopt(*self._judge(due), due)
        else:
            self._adopt(self._read_labels(epoch) if self._by_label else self.labels[:0], None, -1)

    def selection(self, epoch: int) -> Selection | None:
        if epoch < self.warmup or not self._ready(epoch):
            return None
        start = max(self.reviewed_at, 0)
        seed = [self.job.seed, start, DRAW]
        rows = spread.systematic(self._rates, self._groups(), epoch - start, seed)
        return Selection(rows, np.ones(len(rows), np.int64), np.nan, "fresh", "systematic")

    def order(self, indices: Ints, epoch: int) -> Ints:
        return spread.interleaved(self._groups()[indices], self.job.random(epoch, ORDER))

    def mates(self, indices: Ints) -> Ints:
        return indices

    def state(self) -> dict[str, Any]:
        if self.trust is None:
            return {}
        arrays = {"labels": torch.tensor(self.labels), "trust": torch.tensor(self.trust)}
        return {"judged_at": self.reviewed_at, **arrays}

    def load(self, state: Mapping[str, Any]) -> None:
        if "judged_at" not in state:
            return
        labels, trust = arrays_of(state, "labels", "trust")
        shape, chances = (self.job.n,), np.count_nonzero((trust >= 0) & (trust <= 1))
        if not labels.shape == trust.shape == shape or chances != self.job.n or labels.min() < 0:
            raise ValueError(
                f"state must hold a class number and a trust from 0 to 1 for each of {self.job.n} "
                f"samples, got {chances} such trusts and shapes {labels.shape}, {trust.shape}"
            )
        self._adopt(labels, trust, state["judged_at"])

    def _epochs_for(self, passes: int) -> int:
        """The epochs that it takes to draw `passes` times as many samples as there are."""
        return -(-passes * self.job.n // self.job.picks)

    def _due(self, epoch: int) -> int:
        """The epoch of the last judgement up to `epoch`, or -1."""
        if epoch < self._first:
            return -1
        if self._once:
            return self._first
        if self.every is not None:
            return epoch - (epoch - self._first) % self.every
        gap = self._epochs_for(_FIRST_GAP)
        doublings = ((epoch - self._first) // gap + 1).bit_length() - 1
        return self._first + gap * ((1 << doublings) - 1)

    def _ready(self, epoch: int) -> bool:
        """Whether the rates are those of `epoch`."""
        unread = self._by_label and not len(self.labels)
        return self._due(epoch) == self.reviewed_at and not unread

    def _groups(self) -> Ints:
        """The classes to spread over: a single one while the labels are unread."""
        by_class = len(self.labels) and self.job.options.get("by_class", True)
        return self.labels if by_class else np.zeros(self.job.n, np.int64)

    def _adopt(self, labels: Ints, trust: Doubles | None, epoch: int) -> None:
        job = self.job
        weights = self._weights if trust is None else self._weights * _fair(trust, labels)
        if self._by_label:
            sizes = np.bincount(labels)
            totals = classes.budgets(job.k, np.arange(len(sizes)), sizes)
            self._rates = spread.rates_by_class(weights, labels, totals.tolist())
        else:
            self._rates = spread.rates_of(weights, job.picks)
        self.labels, self.trust, self.reviewed_at = labels, trust, epoch

    def _read_labels(self, epoch: int) -> Ints:
        """All labels, without running the model."""
        job, parts = self.job, []
        rows = job.ranks.shard(job.n)
        with (
            job.ranks.together(**self.settings(), epoch=epoch),
            borrowed(job.head.model, seed=job.review_seed(epoch)) as model,
        ):
            row = rows.start
            for batch in batches(model, job.samples.subset(rows)):
                parts.append(class_tensor(batch.labels, None, first_row=row).cpu())
                row += len(parts[-1])
            if row != rows.stop:
                raise ValueError(
                    "data: collating must give one row per sample, "
                    f"got {row - rows.start} rows for {len(rows)} samples"
                )
        return job.ranks.join(labels=torch.cat(parts).numpy())["labels"]

    def _judge(self, epoch: int) -> tuple[Ints, Doubles]:
        """All labels and their trust. Each rank judges a random part, unless that is too small."""
        job, ranks = self.job, self.job.ranks
        count = max(min(ranks.size, job.n // _ROWS_PER_JUDGE), 1)
        judges = job.random(epoch, REVIEW, 1).integers(count, size=job.n)
        own = np.flatnonzero(judges == ranks.rank)
        if self._embedding is None:
            (labels, features, logits), rows = self._run_model(epoch, judges), own
        else:
            labels, features, logits = self._read_labels(epoch), self._embedding, None
            rows = np.arange(job.n)
        mine, found, judged = judges[rows] == ranks.rank, np.ones(len(rows)), labels[rows]
        with ranks.together():
            if len(counted := np.flatnonzero(mine & (self._weights[rows] > 0))):
                verdict = self._verdict(features, judged, counted, epoch)
                found = verdict.trust
                if logits is not None and epoch > 0 and not self._fixed:
                    found = tempered(verdict, logits, judged, counted)
                if job.relabel:
                    sure = (verdict.rival_trust > _SURE) & (found < 1 - _SURE)
                    judged = np.where(sure, np.unique(judged)[verdict.rival], judged)
                    found = np.where(sure, verdict.rival_trust, found)
                found = found * ~verdict.outlier
        joined, trust = (
            ranks.join(rows=own, trust=found[mine], labels=judged[mine]),
            np.empty(job.n),
        )
        labels = np.empty_like(labels)
        labels[joined["rows"]], trust[joined["rows"]] = joined["labels"], joined["trust"]
        return labels, trust

    def _run_model(self, epoch: int, judges: Ints) -> tuple[Ints, Any, Floats]:
        """All labels, and the features and logits of the rows that this rank judges."""
        job, ranks = self.job, self.job.ranks
        with ranks.together(**self.settings(), epoch=epoch):
            gradients = job.gradients(epoch)
        labels = ranks.join(labels=np.asarray(gradients.labels))["labels"]
        features, logits = gradients.features, on_host(gradients.logits, "logits")
        if ranks.size > 1:
            shard = np.asarray(ranks.shard(job.n))
            dealt = ranks.deal(judges[shard], id=shard, h=on_host(features, "features"), z=logits)
            features, logits = dealt["h"], dealt["z"]
        return labels, features, logits.astype(np.float32, copy=False)

    def _verdict(self, features: Any, labels: Ints, among: Ints, epoch: int) -> Verdict:
        job, options = self.job, self.job.options
        run = Run.of(
            threads=options.get("threads"),
            memory_limit=options.get("memory_limit"),
            seed=job.review_seed(epoch),
            progress=options.get("progress") is True and job.ranks.rank == 0,
        )
        # As an embedding: the allowance that `Gradients` get for labels learnt by heart makes a
        # young network doubt several times as many right ones.
        metric = options.get("metric", "euclidean")
        evidence = gather(None, encode(labels).codes, metric, features, run)
        return judge(evidence, run, among)


def _fair(trust: Doubles, labels: Ints) -> Doubles:
    """Raise each class to half of the mean trust: one that is never drawn is never learnt."""
    trust = np.maximum(trust, _LEAST_TRUST)
    means = np.bincount(labels, trust)[labels] / np.bincount(labels)[labels]
    return np.asarray(trust * np.maximum(trust.mean() / 2 / means, 1))


def _trains_one_layer(model: nn.Module) -> bool:
    trained = [m for m in model.modules() if any(p.requires_grad for p in m.parameters(False))]
    return len(trained) == 1 and isinstance(trained[0], nn.Linear)

"""Run a model on any few samples of a batch, and get logits that can be differentiated."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import default_collate

from pycrust.consolidation.terms import operation
from pycrust.models.batches import Batch, batches, map_tensors
from pycrust.models.channels import Arrange, Channels
from pycrust.models.head import Head, class_scores, with_two_classes
from pycrust.models.samples import Samples, as_is

Take = Callable[[Sequence[int]], Batch]  # a new batch of some rows of a larger one
_RESHAPES = ("View", "UnsafeView", "Squeeze", "Unsqueeze", "Select")


def windows(model: nn.Module, samples: Samples) -> Iterator[tuple[int, Take]]:
    """For each batch of `samples`: its size, and a way to take rows from it."""
    if samples.collate is default_collate:
        for batch in batches(model, samples):
            yield len(batch.labels), partial(_rows, batch)
        return
    # A collate function may pad, or put the samples on any axis, so only it can make a batch.
    for items in replace(samples, collate=as_is):
        yield len(items), partial(_collated, model, items, samples.collate)


def _rows(batch: Batch, rows: Sequence[int]) -> Batch:
    index = torch.tensor(rows)
    parts = batch.args, batch.kwargs, batch.labels
    return Batch(*map_tensors(lambda tensor: tensor.detach()[index], parts))


def _collated(model: nn.Module, items: Any, collate: Any, rows: Sequence[int]) -> Batch:
    chosen = [copy.copy(items[row]) for row in rows]  # some collate functions pop the label
    (batch,) = batches(model, Samples(chosen, len(chosen), collate))
    if len(batch.labels) != len(rows):
        raise ValueError(
            "data: collating must give one row per sample, "
            f"got {len(batch.labels)} rows for {len(rows)} samples"
        )
    return batch


class RowReader:
    """Gives the (b, C) logits of `model`; a single logit z is read as the two classes (0, z)."""

    def __init__(self, model: nn.Module, head: str | nn.Module | None) -> None:
        self._model = model
        self._head = None if head is None else Head(model, head)
        self._channels = Channels(last=any(isinstance(m, nn.Conv2d) for m in model.modules()))

    def __call__(self, take: Take, rows: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The logits of `rows`, and their labels as collated."""
        return self._channels.run(lambda copy: self._read(lambda: _arranged(take(rows), copy)))

    def _read(self, make: Callable[[], Batch]) -> tuple[Tensor, Tensor]:
        batch = make()
        if self._head is not None:
            if self._head.is_linear is None:  # its first reading only examines the layers
                with torch.no_grad():
                    self._head.read(make())
            return with_two_classes(self._head.read(batch)[1]), batch.labels
        scores = class_scores(batch.run(self._model), len(batch.labels))
        if len(scores) == 1 and not _is_probability(scores[0]):
            return with_two_classes(scores[0]), batch.labels
        self._head = Head(self._model)
        return self._read(make)


def _arranged(batch: Batch, copy: Arrange) -> Batch:
    def images(x: Tensor) -> Tensor:
        return copy(x) if x.ndim == 4 and x.is_floating_point() else x

    return Batch(map_tensors(images, batch.args), map_tensors(images, batch.kwargs), batch.labels)


def _is_probability(scores: Tensor) -> bool:
    node: Any = scores.grad_fn
    while (name := operation(node)) in _RESHAPES:
        node = node.next_functions[0][0]
    return name == "Softmax" or (name == "Sigmoid" and scores.shape[1] == 1)

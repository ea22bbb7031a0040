"""Per-sample gradients of a classifier's last layer, from one inference pass."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from pycrust import Gradients, _core
from pycrust.models.batches import batches, class_tensor
from pycrust.models.borrowing import borrowed
from pycrust.models.head import Head, with_two_classes
from pycrust.models.samples import Samples, as_samples
from pycrust.selection import checks
from pycrust.selection.gradients import FORMS
from pycrust.selection.progress import Poll, Progress


def last_layer_gradients(
    model: nn.Module,
    data: Any,
    *,
    form: str = "parameters",
    head: str | nn.Module | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Gradients:
    """Return each sample's cross-entropy gradient at the last layer of `model`, kept factored.

    Costs one eval-mode pass without autograd, and n·(D + C) values on the model's device, for D
    features and C classes. The model and the global random state are left as they were.

    Args:
        model: any classifier, also compiled or wrapped by DDP or Opacus. A single logit z is
            read as the two classes (0, z).
        data: a Dataset, a DataLoader or a pair (x, y). Row i of the result is sample i of the
            data set, however a DataLoader would shuffle it.
        form: what the gradient is taken with respect to. "parameters" is (p − y) ⊗ [h, 1],
            "logits" is p − y, and "input" is Wᵀ(p − y).
        head: the last layer or its name, where it cannot be found by watching the model run.
        batch_size: by default the DataLoader's, or else 128.
        seed: fixes the data set's random augmentations.
        progress: True for a bar on standard error.
    """
    form, seed = checks.one_of(form, "form", FORMS), checks.integer(seed, "seed", 0)
    bar = progress is not None and checks.flag(progress, "progress")
    return read_gradients(Head(model, head), as_samples(data, batch_size), form, seed, bar)


def read_gradients(
    head: Head, samples: Samples, form: str, seed: int, bar: bool, first_row: int = 0
) -> Gradients:
    """`last_layer_gradients` on checked arguments; errors count rows from `first_row`."""
    stage = Progress(bar).stage("running the model", samples.count or 0)
    # Not inference_mode: a cache that the model fills meanwhile would break its next backward.
    with borrowed(head.model, seed=seed), torch.no_grad(), stage as poll:
        readings = _readings(head, samples, form, first_row)
        features, logits, labels = _stack(readings, samples.count, poll)
        weight = head.weight if form == "input" else None
    if weight is not None:
        weight = with_two_classes(weight.T).T
    if not _core.with_cuda:
        features, logits = features.cpu(), logits.cpu()
    try:
        return Gradients(features, logits, labels, form=form, weight=weight, bias=head.has_bias)
    except ValueError as error:
        shard = f" (row 0 is sample {first_row})" if first_row else ""
        raise ValueError(f"the model's {error}{shard}") from None


def _readings(head: Head, samples: Samples, form: str, row: int) -> Iterator[tuple[Tensor, ...]]:
    for batch in batches(head.model, samples):
        features, logits = head.read(batch)
        if form == "input" and not head.is_linear:
            raise ValueError(
                f'form="input" needs a linear head, got head={type(head.layers[0]).__name__}'
            )
        logits = with_two_classes(logits)
        yield features, logits, class_tensor(batch.labels, logits.shape[1], first_row=row).cpu()
        row += len(logits)


def _stack(
    parts: Iterable[tuple[Tensor, ...]], count: int | None, poll: Poll | None
) -> list[Tensor]:
    """Concatenate each column of `parts`, without holding it twice where `count` is known."""
    if count is None:
        parts = list(parts)
        count = sum(len(part[0]) for part in parts)
    columns: list[Tensor] = []
    row = 0
    for part in parts:
        columns = columns or [tensor.new_empty((count, *tensor.shape[1:])) for tensor in part]
        start, row = row, row + len(part[0])
        if row > count:
            break
        for column, tensor in zip(columns, part, strict=True):
            column[start:row] = tensor
        if poll:
            poll(row)
    if count == 0:
        raise ValueError("data must hold at least one sample, got none")
    if row != count:
        raise ValueError(
            f"data: collating must give one row per sample, got {row} rows for {count} samples"
        )
    return columns

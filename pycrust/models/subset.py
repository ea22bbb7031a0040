"""Replace a data set by its coreset."""

from collections.abc import Mapping
from typing import Any

from torch import nn
from torch.utils.data import Subset

from pycrust import Selection, select
from pycrust.models.last_layer import last_layer_gradients
from pycrust.models.preflight import picks_of
from pycrust.models.samples import as_samples


class Coreset(Subset[Any]):
    """The picked samples of `dataset`; sample i stands for `selection.weights[i]` others."""

    def __init__(self, dataset: Any, selection: Selection) -> None:
        super().__init__(dataset, selection.indices.tolist())
        self.selection = selection


def coreset(
    model: nn.Module,
    dataset: Any,
    k: int | float | Mapping[int, int],
    *,
    form: str = "parameters",
    head: str | nn.Module | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    **options: Any,
) -> Coreset:
    """Return the `k` samples of `dataset` that are worth keeping, as a torch Subset.

    Runs `select(last_layer_gradients(model, dataset), k, **options)`, so it costs one inference
    pass and one selection. `dataset` is a Dataset, a pair (x, y), or a DataLoader, whose own
    data set the result then refers to. `.selection` holds the indices, weights and cost.
    """
    samples = as_samples(dataset, batch_size)
    picks_of(k, samples.indexed_count(), options)
    bar = options.get("progress") is True  # a function hears of picks only, as in `select`
    gradients = last_layer_gradients(model, samples, form=form, head=head, seed=seed, progress=bar)
    return Coreset(samples.dataset, select(gradients, k, seed=seed, **options))

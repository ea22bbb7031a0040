"""`query`: which samples of a pool to label next."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from pycrust.active import geometry, uncertainty
from pycrust.active.pool import Pool
from pycrust.active.survey import Survey
from pycrust.models.borrowing import borrowed
from pycrust.models.reader import Reader
from pycrust.selection import checks
from pycrust.selection.arrays import Ints
from pycrust.selection.progress import Progress
from pycrust.selection.run import Run
from pycrust.selection.weighting import row_numbers
from pycrust.training.loop import seeded

_STRATEGIES: dict[str, Callable[[Survey, int], Ints]] = {
    strategy.__name__: strategy
    for strategy in (
        uncertainty.random,
        uncertainty.entropy,
        uncertainty.margin,
        uncertainty.mc_dropout,
        uncertainty.bald,
        uncertainty.mcp,
        uncertainty.dre,
        uncertainty.expected_error,
        geometry.cluster,
        geometry.representative,
        geometry.k_center,
        geometry.badge,
        geometry.medoids,
        geometry.margin_medoids,
    )
}
STRATEGIES = tuple(_STRATEGIES)
DEFAULT = "margin_medoids"


def query(
    model: nn.Module,
    pool: Any,
    k: int,
    strategy: str = DEFAULT,
    labelled: Any = None,
    *,
    seed: int = 0,
    batch_size: int | None = None,
    head: str | nn.Module | None = None,
    progress: bool | Callable[[int, int], object] | None = None,
) -> Ints:
    """Return the indices into `pool` of the k samples to label next.

    Costs one eval-mode pass over the pool: ten for "mc_dropout" and "bald", none for "random".
    The model and the global random state are left as they were.

    Args:
        model: a classifier of one tensor, on any device.
        pool: an array or a tensor of inputs, or a Dataset or DataLoader. Its labels are ignored.
        strategy: one of `STRATEGIES`.
        labelled: indices into `pool`, or a mask, that are not returned. "k_center", "medoids"
            and "margin_medoids" also keep away from them, and the last trusts the model's
            margins more as they grow in number.
        seed: for the strategies that draw, and for the data set's augmentations.
        batch_size: for one pass of the model.
        head: the last layer or its name, where it cannot be found by watching the model run.
        progress: True for a bar on standard error, or a function of (samples read, samples).
    """
    choose = _STRATEGIES[checks.one_of(strategy, "strategy", STRATEGIES)]
    pool, run = Pool.of(pool), Run.of(seed=seed)
    taken = np.unique(row_numbers([] if labelled is None else labelled, "labelled", len(pool)))
    free: Ints = np.delete(np.arange(len(pool)), taken)
    if checks.integer(k, "k", 0) > len(free):
        raise ValueError(f"k must be at most the {len(free)} samples left in the pool, got {k}")
    if not k:
        return free[:0]
    with borrowed(model, seed=seed) as network, seeded(network, seed % 2**32), torch.no_grad():
        reader = Reader(network, pool.read(free[:1]), head)
        size = reader.batch_size if batch_size is None else batch_size
        survey = Survey(reader, pool, free, taken, size, run, Progress(progress))
        return free[choose(survey, int(k))]

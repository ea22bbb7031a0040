"""A storage policy for Avalanche's ReplayPlugin."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from avalanche.training.storage_policy import ExemplarsBuffer
from torch.nn import functional

from pycrust.models.borrowing import borrowed
from pycrust.models.samples import as_samples
from pycrust.replay import ReplayBuffer
from pycrust.replay.inputs import applied

_SIDE = 32  # images are held for the vote at no more than this


class CoresetBuffer(ExemplarsBuffer):  # type: ignore[misc]
    """Keeps what a `pycrust.ReplayBuffer` would: varied samples whose labels can be believed.

    Args:
        embedding: a fixed function or module from a batch of inputs to rows, in which neighbours
            vote. Photographs need one; without it, the inputs serve.
    """

    def __init__(
        self,
        max_size: int,
        *,
        embedding: Callable[[torch.Tensor], Any] | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(max_size)
        self._held = ReplayBuffer(max_size, seed=seed)
        self._embedding, self._seed = embedding, seed

    def update(self, strategy: Any, **_: Any) -> None:
        self.post_adapt(strategy, strategy.experience)

    def post_adapt(self, agent_state: Any, exp: Any) -> None:
        if not len(exp.dataset):
            return
        with borrowed(torch.nn.Identity(), seed=self._seed), torch.no_grad():  # for the seed
            parts = [(self._rows(x), y) for x, y, *_ in as_samples(exp.dataset.eval())]
        x, y = map(torch.cat, zip(*parts, strict=True))
        # Joining to an empty data set would drop the task labels.
        offered = self.buffer.concat(exp.dataset) if len(self._held) else exp.dataset
        self._keep(self._held, offered, x, y)

    def resize(self, strategy: Any, new_size: int) -> None:
        held, self.max_size = self._held, new_size
        if new_size >= len(held):
            held.capacity = new_size
        else:
            self._keep(ReplayBuffer(new_size, seed=self._seed), self.buffer, held.x, held.y)

    def _keep(self, held: ReplayBuffer, offered: Any, x: Any, y: Any) -> None:
        """`offered` is a data set of the samples in `held`, followed by the new ones."""
        ids = np.concatenate([held.ids, held.seen + np.arange(len(x))])
        held.update(x, y)
        order = np.argsort(ids)
        self.buffer = offered.subset(order[np.searchsorted(ids, held.ids, sorter=order)].tolist())
        self._held = held

    def _rows(self, x: torch.Tensor) -> torch.Tensor:
        if self._embedding is not None:
            return torch.as_tensor(applied(self._embedding, x)).flatten(1).cpu()
        large = x.ndim == 4 and min(x.shape[2:]) > _SIDE
        return functional.adaptive_avg_pool2d(x.float(), _SIDE) if large else x

"""Share the sampler's work between the processes of a torch.distributed job."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import distributed

from pycrust import Gradients, Selection, select
from pycrust.distributed import select as select_together
from pycrust.distributed.link import Link
from pycrust.selection.summary import join


class Ranks:
    """The ranks of `group`, by default all of the job's; without a job, this process alone."""

    def __init__(self, group: distributed.ProcessGroup | None) -> None:
        joined = group is not None or (distributed.is_available() and distributed.is_initialized())
        self.group = group
        self.rank = distributed.get_rank(group) if joined else 0
        self.size = distributed.get_world_size(group) if joined else 1
        if self.rank < 0:
            raise ValueError("group must include this process, got one that does not")

    def shard(self, n: int) -> range:
        """This rank's rows of `n`. Shards follow each other in rank order."""
        return range(n * self.rank // self.size, n * (self.rank + 1) // self.size)

    def part_length(self, n: int) -> int:
        return -(-n // self.size)

    def part(self, order: NDArray[np.int64]) -> NDArray[np.int64]:
        """This rank's share of `order`, whose start is repeated until all shares are equal."""
        return np.resize(order, self.part_length(len(order)) * self.size)[self.rank :: self.size]

    @contextmanager
    def together(self, **settings: int) -> Iterator[None]:
        """Raise on every rank if the block fails on one, or if their `settings` differ.

        Otherwise the healthy ranks would wait in the next collective until it timed out.
        """
        if self.size == 1:
            yield
            return
        link = Link(self.group)
        with link.together(timeout=None):
            link.agree(settings)
            yield
            link.agree({})  # hears of any failure

    def join(self, shard: NDArray[np.int64], n: int) -> NDArray[np.int64]:
        """All `n` values, from each rank's `shard` of them."""
        parts = [{"values": shard}]
        return join(parts if self.size == 1 else Link(self.group).gather(*parts))["values"].reshape(
            n
        )

    def select(self, shard: Gradients, k: Any, **options: Any) -> Selection:
        """The same selection over all shards, on every rank."""
        if self.size == 1:
            return select(shard, k, **options)
        return select_together(shard, k, group=self.group, timeout=None, **options)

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

    def part(self, order: NDArray[Any]) -> NDArray[Any]:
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

    def join(self, **columns: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Each of `columns` with the rows of all ranks, in rank order."""
        return columns if self.size == 1 else join(Link(self.group).gather(columns))

    def deal(self, ranks: NDArray[np.int64], **columns: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Send row i of `columns`, one of which is "id", to ranks[i]; return what arrives."""
        return Link(self.group).deal(columns, ranks)

    def select(self, shard: Gradients, k: Any, **options: Any) -> Selection:
        """The same selection over all shards, on every rank."""
        if self.size == 1:
            return select(shard, k, **options)
        return select_together(shard, k, group=self.group, timeout=None, **options)

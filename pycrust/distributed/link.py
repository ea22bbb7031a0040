"""The one collective that selection needs: every rank sends a table to every rank."""

import json
import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray
from torch import distributed

from pycrust.selection.arrays import Ints
from pycrust.selection.lists import Lists
from pycrust.selection.run import MemoryLimitError
from pycrust.selection.summary import Table, join, take

_RELAYED = (MemoryLimitError, ValueError, TypeError, Exception)  # the last as a RuntimeError
_LONGEST_TIMEOUT = 10**6


class Link:
    """The ranks of a process group.

    Every exchange starts with a header of the same size. A rank that has failed answers whichever
    header comes next with its error, so the others hear of it wherever they are.
    """

    def __init__(self, group: distributed.ProcessGroup | None) -> None:
        if group is None and not (distributed.is_available() and distributed.is_initialized()):
            raise RuntimeError(
                "pycrust.distributed.select needs a process group: start the program with "
                "torchrun and call torch.distributed.init_process_group first"
            )
        group = distributed.group.WORLD if group is None else group
        if not isinstance(group, distributed.ProcessGroup):
            raise TypeError(f"group must be a ProcessGroup with this rank in it, got {group!r:.60}")
        self._group = group
        self.rank, self.size = group.rank(), group.size()
        types = [device.type for device in group._device_types]
        self._device = "cpu" if "cpu" in types else types[0]
        self._timeout: float | None = None  # the group's own
        self._closed = False

    @contextmanager
    def together(self, timeout: Any) -> Iterator[None]:
        """Raise on every rank if the block fails on one. The block must end with an exchange."""
        try:
            self._timeout = _seconds(timeout)
            yield
        except Exception as error:
            if not self._closed:
                kind = [isinstance(error, relayed) for relayed in _RELAYED].index(True)
                text = repr(error) if _RELAYED[kind] is Exception else str(error)
                self._swap([text.encode(errors="replace")] * self.size, failure=kind)
            raise

    def deal(self, table: Table, ranks: Ints) -> Table:
        """Send each row to its rank, or nowhere for -1; return those received, ordered by id."""
        rows = Lists.by_key(ranks, self.size)
        messages = [_encoded(take(table, rows.at(rank))) for rank in range(self.size)]
        received = join(_decoded(data) for data in self._swap(messages))
        ordered = (np.diff(received["id"]) > 0).all()
        return received if ordered else take(received, np.argsort(received["id"]))

    def gather(self, table: Table) -> list[Table]:
        """Every rank's table, in rank order."""
        return [_decoded(data) for data in self._swap([_encoded(table)] * self.size)]

    def stack(self, values: Any) -> NDArray[Any]:
        """Every rank's array of the same shape, in rank order."""
        tables = self.gather({"values": np.atleast_1d(values)})
        return np.stack([table["values"].reshape(np.shape(values)) for table in tables])

    def agree(self, settings: dict[str, Any]) -> dict[str, Any]:
        """The JSON settings of all ranks together; those that several name must be equal."""
        agreed: dict[str, tuple[int, Any]] = {}
        for rank, message in enumerate(self._swap([json.dumps(settings).encode()] * self.size)):
            for name, value in json.loads(message.tobytes()).items():
                first, expected = agreed.setdefault(name, (rank, value))
                if value != expected:
                    raise ValueError(
                        f"{name} must be the same on every rank, got {expected!r:.80} on rank "
                        f"{first} and {value!r:.80} on rank {rank}"
                    )
        return {name: value for name, (_, value) in agreed.items()}

    def _swap(self, messages: list[bytes], failure: int = -1) -> list[NDArray[np.uint8]]:
        sizes, fixed = [len(message) for message in messages], [16] * self.size
        header = np.array([(size, failure) for size in sizes], np.int64)
        outgoing = np.concatenate([np.frombuffer(message, np.uint8) for message in messages])
        messages.clear()
        self._closed = True  # from here on, an error leaves the ranks out of step
        header = self._all_to_all(header.view(np.uint8).ravel(), fixed, fixed).view(np.int64)
        lengths, failures = header.reshape(-1, 2).T
        incoming = self._all_to_all(outgoing, sizes, lengths.tolist())
        received = np.split(incoming, np.cumsum(lengths)[:-1])
        if failure < 0 <= failures.max():
            rank = int(np.argmax(failures >= 0))
            kind = _RELAYED[failures[rank]]
            text = f"rank {rank}: {received[rank].tobytes().decode()}"
            raise RuntimeError(text) if kind is Exception else kind(text)
        self._closed = False
        return received

    def _all_to_all(
        self, data: NDArray[np.uint8], sizes: list[int], lengths: list[int]
    ) -> NDArray[np.uint8]:
        outgoing = torch.from_numpy(data).to(self._device)
        incoming = outgoing.new_empty(sum(lengths))
        # The option ends the transfer itself, where the back end reads it; `wait` ends ours.
        options = distributed.distributed_c10d.AllToAllOptions()
        if self._timeout:
            options.timeout = timedelta(seconds=self._timeout)
        try:
            work = self._group.alltoall_base(incoming, outgoing, lengths, sizes, options)
            work.wait(timedelta(seconds=self._timeout or 0))
        except RuntimeError as error:
            limit = f"timeout={self._timeout:g} seconds" if self._timeout else "the group's timeout"
            raise RuntimeError(
                f"rank {self.rank} lost touch with the others: one has died, or has not answered "
                f"within {limit}. The process group cannot be used again"
            ) from error
        return incoming.cpu().numpy()


def _seconds(timeout: Any) -> float | None:
    if timeout is None:
        return None
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    if isinstance(seconds, bool) or not isinstance(seconds, numbers.Real):
        raise TypeError(f"timeout must be seconds, a timedelta or None, got {timeout!r:.60}")
    if not 0.001 <= float(seconds) <= _LONGEST_TIMEOUT:
        raise ValueError(
            f"timeout must be from 0.001 to {_LONGEST_TIMEOUT:,} seconds, got {seconds}"
        )
    return float(seconds)


def _encoded(table: Table) -> bytes:
    return safetensors.numpy.save({name: np.ascontiguousarray(c) for name, c in table.items()})


def _decoded(data: NDArray[np.uint8]) -> Table:
    return dict(safetensors.numpy.load(data.tobytes()))

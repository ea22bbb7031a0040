"""Read a Dataset, a DataLoader or a pair (x, y) in order, skipping nothing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch.utils import data as torchdata
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, TensorDataset

from pycrust._common.labels import numeric_labels
from pycrust.models.arguments import as_tensor
from pycrust.models.memory_maps import SharesMemoryMaps
from pycrust.selection import checks

DEFAULT_BATCH_SIZE = 128

_WORKER_OPTIONS = (
    "num_workers",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "prefetch_factor",
)


class WholeDatasetSampler(torchdata.Sampler[int]):
    """Marks a sampler that may draw any row of its data set."""


class Pairs(SharesMemoryMaps, Dataset[tuple[Any, Any]]):
    """A pair (x, y) as a Dataset; x is an array, a tensor or a mapping of them."""

    def __init__(self, x: Any, y: Any) -> None:
        self.x = {key: _column(x[key]) for key in x} if isinstance(x, Mapping) else _column(x)
        self.y = numeric_labels(y)
        for column in self.x.values() if isinstance(self.x, dict) else [self.x]:
            if column.ndim == 0 or column.shape[:1] != self.y.shape[:1]:
                raise ValueError(
                    "data: x and y must have one row per sample, "
                    f"got shapes {tuple(column.shape)} and {tuple(self.y.shape)}"
                )

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        def take(column: Any) -> torch.Tensor:
            part = column[index]  # a view of an array is copied, since it may be changed in place
            return as_tensor(part if torch.is_tensor(part) else np.array(part), "data")

        if isinstance(self.x, dict):
            return {key: take(column) for key, column in self.x.items()}, take(self.y)
        return take(self.x), take(self.y)


def _column(values: Any) -> Any:
    if isinstance(values, torch.Tensor):
        return values
    array = np.asarray(values)
    if array.dtype.hasobject:  # as from a table whose columns differ in type, or hold vectors
        with suppress(ValueError):  # rows of several lengths are for a collate function
            return np.array(array.tolist())
    return array


@dataclass(frozen=True)
class Samples(SharesMemoryMaps):
    """A data set and the way to batch it. Iterating gives collated batches in index order."""

    dataset: Any
    batch_size: int = DEFAULT_BATCH_SIZE
    collate: Callable[[Any], Any] = torchdata.default_collate
    workers: Mapping[str, Any] = field(default_factory=dict)

    @property
    def count(self) -> int | None:
        """The number of samples, or None for an IterableDataset."""
        return None if isinstance(self.dataset, IterableDataset) else len(self.dataset)

    def indexed_count(self) -> int:
        """The number of samples, for callers that return indices."""
        if self.count is None:
            raise TypeError(
                "data must have a length and be indexable, so that picks can refer to it, "
                f"got the IterableDataset {type(self.dataset).__name__}"
            )
        return self.count

    def subset(self, indices: Sequence[int]) -> Samples:
        """The samples at `indices`, batched in the same way."""
        return replace(self, dataset=Subset(self.dataset, indices))

    def fetch(self, indices: Sequence[int]) -> Any:
        """One collated batch."""
        dataset = self.dataset
        while type(dataset) is Subset:
            indices = [int(dataset.indices[i]) for i in indices]
            dataset = dataset.dataset
        if type(dataset) in (Pairs, TensorDataset) and self.collate is torchdata.default_collate:
            # One gather, in place of a Python call per sample. It copies, so a model that
            # normalises in place cannot touch the user's tensors.
            return list(dataset[np.asarray(indices)])
        if getattr(dataset, "__getitems__", None):
            return self.collate(dataset.__getitems__(list(indices)))
        return self.collate([dataset[i] for i in indices])

    def __iter__(self) -> Iterator[Any]:
        count, size = self.count, self.batch_size
        if count is not None and not any(map(self.workers.get, ("num_workers", "pin_memory"))):
            return (self.fetch(range(at, min(at + size, count))) for at in range(0, count, size))
        # A generator of its own keeps the DataLoader off the global one.
        options: dict[str, Any] = {
            "batch_size": size,
            "generator": torch.Generator().manual_seed(torch.initial_seed()),
        }
        if count is None:  # No workers: they would interleave or repeat the stream.
            return iter(DataLoader(self.dataset, collate_fn=self.collate, **options))
        return iter(
            DataLoader(_Batched(self), collate_fn=as_is, **options, **self.worker_options())
        )

    def worker_options(self) -> dict[str, Any]:
        """A DataLoader's options, for a data set that holds this object.

        `worker_init_fn` may be the data set's own method, so it must travel inside this object.
        """
        own = {"worker_init_fn": self._start_worker} if self.workers.get("worker_init_fn") else {}
        return {**self.workers, **own}

    def _start_worker(self, number: int) -> None:
        self.workers["worker_init_fn"](number)


class _Batched(Dataset[Any]):
    def __init__(self, samples: Samples) -> None:
        self.samples = samples

    def __len__(self) -> int:
        return self.samples.indexed_count()

    def __getitems__(self, indices: Sequence[int]) -> Any:
        return self.samples.fetch(indices)


def as_is(batch: Any) -> Any:
    """A collate function for batches that are already collated; picklable, unlike a lambda."""
    return batch


def as_samples(data: Any, batch_size: int | None = None) -> Samples:
    """Accept a Dataset, a DataLoader or a pair (x, y).

    A DataLoader gives its data set, collate function, workers and batch size. Its shuffling and
    `drop_last` are set aside, so sample i is always `loader.dataset[i]`.
    """
    if isinstance(data, Samples):
        samples = data
    elif isinstance(data, DataLoader):
        samples = _from_loader(data)
    elif isinstance(data, (tuple, list)) and len(data) == 2 and _is_pair(*data):
        samples = Samples(Pairs(*data))
    elif isinstance(data, IterableDataset) or _is_indexable(data):
        samples = Samples(data)
    else:
        raise TypeError(
            f"data must be a Dataset, a DataLoader or a pair (x, y), got {type(data).__name__}"
        )
    if samples.count == 0:
        raise ValueError("data must hold at least one sample, got none")
    if batch_size is None:
        return samples
    return replace(samples, batch_size=checks.integer(batch_size, "batch_size", 1))


def _is_pair(x: Any, y: Any) -> bool:
    """Tell (x, y) from a data set of two samples."""
    if isinstance(x, list):  # of rows
        return hasattr(y, "shape") or (isinstance(y, list) and all(map(np.isscalar, y)))
    return hasattr(x, "shape") or (isinstance(x, Mapping) and not isinstance(y, Mapping))


def is_array(data: Any) -> bool:
    """Whether `data` is an array, a tensor or a table, whose rows are inputs without labels."""
    return hasattr(data, "__array__") and not isinstance(data, Dataset)


def _is_indexable(data: Any) -> bool:
    if isinstance(data, (str, bytes, Mapping)) or is_array(data):
        return False
    return hasattr(data, "__getitem__") and hasattr(data, "__len__")


def _from_loader(loader: DataLoader[Any]) -> Samples:
    advice = "pass a plain DataLoader over the samples to use, such as a Subset"
    batches: Any = loader.batch_sampler
    if batches is None:
        raise ValueError(
            f"data: with batch_size=None a DataLoader's samples have no indices; {advice}"
        )
    if type(loader).__iter__ is not DataLoader.__iter__:
        raise ValueError(
            f"data: {type(loader).__name__} iterates in its own way, so its order is unknown; "
            f"{advice}"
        )
    if isinstance(batches, (list, tuple)):
        sampler, size = [i for batch in batches for i in batch], max(map(len, batches), default=1)
    elif type(batches) is torchdata.BatchSampler:
        sampler, size = batches.sampler, batches.batch_size  # type: ignore[assignment]
    else:
        sampler, size = batches, DEFAULT_BATCH_SIZE
    dataset: Any = loader.dataset
    # Reading past such a sampler could put held-out samples into a training set.
    if not isinstance(dataset, IterableDataset) and not _draws_from_all(sampler, len(dataset)):
        raise ValueError(
            f"data: the DataLoader's sampler ({type(sampler).__name__}) may leave out part of "
            f"its {len(dataset)} samples; {advice}"
        )
    workers = {name: getattr(loader, name) for name in _WORKER_OPTIONS}
    return Samples(dataset, size, loader.collate_fn, workers)


def _draws_from_all(sampler: Any, n: int) -> bool:
    """Decided without iterating the sampler, which would advance its state."""
    kind = type(sampler)
    if kind in (torchdata.SequentialSampler, torchdata.RandomSampler):
        return len(sampler.data_source) == n
    if kind is torchdata.DistributedSampler:
        return len(sampler.dataset) == n
    if kind is torchdata.WeightedRandomSampler:
        return len(sampler.weights) == n and bool((sampler.weights > 0).all())
    if kind is torchdata.SubsetRandomSampler:
        sampler = sampler.indices
    if isinstance(sampler, (list, tuple, range, np.ndarray, torch.Tensor)):
        return np.array_equal(np.unique(np.asarray(sampler)), np.arange(n))
    return isinstance(sampler, WholeDatasetSampler)

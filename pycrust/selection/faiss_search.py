"""Neighbour search by FAISS (Douze et al. 2024), which proposes what the engine then measures."""

import importlib
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from pycrust.optional import require
from pycrust.selection.arrays import Floats, Ints, gain, on_host
from pycrust.selection.lists import Lists
from pycrust.selection.run import Run
from pycrust.selection.space import Space

_PROBES = 8
_TRAINING_ROWS = 32  # for each cell
_SCRATCH = 64 << 20  # what FAISS takes for its tiles


def serves(space: Space, base: int, count: int, run: Run) -> bool:
    """Whether FAISS can do this search: it needs coordinates, and float32 copies of `base`."""
    dense = space.residuals is None and space.metric != "precomputed"
    return dense and count < 2048 and 2 * _SCRATCH + 24 * base * (space.width + 4) <= run.spare


def nearest(
    space: Space, base: Ints, queries: Ints, count: int, run: Run, skip_self: bool, flat: bool
) -> tuple[Ints, Floats]:
    """As `search.nearest`, over all pairs if `flat`. A missing neighbour is -1."""
    points = np.empty((len(queries), count), np.int64)
    distances = np.empty((len(queries), count), np.float32)
    anchor = base[:1]
    with run.ledger.stage("faiss"), _index(space, base, run, flat) as index:
        step = max(1, (_SCRATCH // 4) // (8 * space.width + 64 * count))
        for at in range(0, len(queries), step):
            part = queries[at : at + step]
            found = index.search(_coordinates(space, part, anchor), count + skip_self)[1]
            places = on_host(found, "neighbours")
            if skip_self:
                places[base[places] == part[:, None]] = -1
            both = _measured(space, base, part, places, run)
            points[at : at + step], distances[at : at + step] = (x[:, :count] for x in both)
    return points, distances


def reaches(device: Any) -> bool:
    """Whether FAISS can use a torch CUDA device. Asked for one that it cannot, it aborts."""
    return bool(device.index < require("faiss", "gpu").get_num_gpus())


@contextmanager
def _index(space: Space, base: Ints, run: Run, flat: bool) -> Iterator[Any]:
    device = space.features.device
    faiss = require("faiss", "cpu" if device is None else "gpu")
    cells = int(2 * math.sqrt(len(base)))
    index = faiss.index_factory(space.width, "Flat" if flat else f"IVF{cells},Flat")
    with ExitStack() as stack:
        if device is not None:
            index = stack.enter_context(_on_gpu(faiss, index, device))
        stack.callback(faiss.omp_set_num_threads, faiss.omp_get_max_threads())  # torch's too
        faiss.omp_set_num_threads(run.threads)
        if not flat:
            index.nprobe, index.cp.niter, index.cp.min_points_per_centroid = _PROBES, 4, 1
            sample = run.random(len(base)).permutation(base)[: _TRAINING_ROWS * cells]
            index.train(_coordinates(space, sample, base[:1]))
        index.add(_coordinates(space, base, base[:1]))
        yield index


@contextmanager
def _on_gpu(faiss: Any, index: Any, device: Any) -> Iterator[Any]:
    import torch

    if not reaches(device):
        raise RuntimeError(f"FAISS cannot use {device}; install faiss-gpu, or unset PYCRUST_SEARCH")
    importlib.import_module("faiss.contrib.torch_utils")  # tensors, on the current device's stream
    with torch.cuda.device(device):
        resources = faiss.StandardGpuResources()
        resources.setTempMemory(_SCRATCH)
        resources.setPinnedMemory(0)
        yield faiss.index_cpu_to_gpu(resources, device.index, index)


def _coordinates(space: Space, rows: Ints, anchor: Ints) -> Any:
    """Float32 rows, on the space's device, whose Euclidean neighbours are the space's.

    They are taken from the `anchor` point, since the Gram form cancels badly on large offsets.
    """
    x = space.features.doubles(space.stored(np.concatenate([anchor, rows])))
    x *= gain(space.features.magnitude)
    if space.metric == "cosine":
        x /= ((x * x).sum(1)[:, None] ** 0.5).clip(1e-150)
    x[1:] -= x[0]
    return (
        x[1:].astype(np.float32, "C") if isinstance(x, np.ndarray) else x[1:].float().contiguous()
    )


def _measured(
    space: Space, base: Ints, queries: Ints, places: Ints, run: Run
) -> tuple[Ints, Floats]:
    """The points at `places` of `base` and their exact distances, nearest first for each query."""
    listed = Lists.by_key(places.ravel(), len(base))
    askers = Lists(listed.offsets, queries[listed.items // places.shape[1]])
    singles = Lists(np.arange(len(base) + 1), base)
    distances = np.full(places.shape, np.inf, np.float32)
    distances.flat[listed.items] = space.nearest(singles, askers, 1, run)[1]
    order = np.lexsort((places, distances))
    points = np.where(places < 0, -1, base[places])
    return np.take_along_axis(points, order, 1), np.take_along_axis(distances, order, 1)

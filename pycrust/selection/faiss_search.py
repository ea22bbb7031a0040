"""Neighbour search by FAISS (Douze et al. 2024), which proposes what the engine then measures."""

import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from pycrust.locks import ProcessLock
from pycrust.optional import require
from pycrust.selection.arrays import Floats, Ints, gain
from pycrust.selection.lists import Lists
from pycrust.selection.run import Run
from pycrust.selection.space import Space

_PROBES = 8
_TRAINING_ROWS = 32  # for each cell
_SCRATCH = 64 << 20  # what FAISS takes for its tiles

# A fork waits for the call in progress, since the child would inherit the locks of FAISS's BLAS.
_in_faiss = ProcessLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _in_faiss().acquire(), after_in_parent=lambda: _in_faiss().release()
    )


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
    with run.ledger.stage("faiss"):
        index = _index(space, base, run, flat)
        step = max(1, (_SCRATCH // 4) // (8 * space.width + 64 * count))
        for at in range(0, len(queries), step):
            part = queries[at : at + step]
            places = np.empty((len(part), count + skip_self), np.int64)
            results = np.empty(places.shape, np.float32), places
            _call(
                index.search_c, run, _coordinates(space, part, anchor), count + skip_self, *results
            )
            if skip_self:
                places[base[places] == part[:, None]] = -1
            both = _measured(space, base, part, places, run)
            points[at : at + step], distances[at : at + step] = (x[:, :count] for x in both)
    return points, distances


def reaches(device: Any) -> bool:
    """Whether FAISS can use a torch CUDA device. Asked for one that it cannot, it aborts."""
    return bool(device.index < require("faiss", "gpu").get_num_gpus())


def _index(space: Space, base: Ints, run: Run, flat: bool) -> Any:
    device = space.features.device
    faiss = require("faiss", "cpu" if device is None else "gpu")
    cells = int(2 * math.sqrt(len(base)))
    index = faiss.index_factory(space.width, "Flat" if flat else f"IVF{cells},Flat")
    if device is not None:
        index = _on_gpu(faiss, index, device)
    if not flat:
        index.nprobe, index.cp.niter, index.cp.min_points_per_centroid = _PROBES, 4, 1
        sample = run.random(len(base)).permutation(base)[: _TRAINING_ROWS * cells]
        _call(index.train_c, run, _coordinates(space, sample, base[:1]))
    _call(index.add_c, run, _coordinates(space, base, base[:1]))
    return index


def _on_gpu(faiss: Any, index: Any, device: Any) -> Any:
    """A copy of `index` that works in order with torch's current stream on `device`."""
    import torch

    if not reaches(device):
        raise RuntimeError(f"FAISS cannot use {device}; install faiss-gpu, or unset PYCRUST_SEARCH")
    with torch.cuda.device(device):
        resources = faiss.StandardGpuResources()
        resources.setTempMemory(_SCRATCH)
        resources.setPinnedMemory(0)
        stream = faiss.cast_integer_to_cudastream_t(torch.cuda.current_stream().cuda_stream)
        resources.setDefaultStream(device.index, stream)
        return faiss.index_cpu_to_gpu(resources, device.index, index)


def _call(method: Callable[..., None], run: Run, x: Any, *more: Any) -> None:
    """Call a C++ method of an index on the rows `x`, and leave the host's own FAISS as it is.

    Tensors go by address, since `faiss.contrib.torch_utils` would patch every index class. The
    call gets a new thread, since OpenMP keeps its settings and its workers for each thread that
    uses it, and waits for ever on workers that a fork has left behind.
    """
    from concurrent.futures import ThreadPoolExecutor  # slow to import

    faiss = require("faiss", "cpu")

    def argument(value: Any) -> Any:
        if hasattr(value, "data_ptr"):
            return faiss.cast_integer_to_float_ptr(value.data_ptr())
        return faiss.swig_ptr(value) if isinstance(value, np.ndarray) else value

    def work() -> None:
        with _in_faiss():
            faiss.omp_set_num_threads(run.threads)
            method(len(x), *map(argument, (x, *more)))

    pool = ThreadPoolExecutor(1)
    call = pool.submit(work)
    try:
        call.result()
    finally:
        pool.shutdown(wait=call.done())  # Ctrl-C returns at once; `work` keeps its arrays alive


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

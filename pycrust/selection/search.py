"""Nearest-neighbour search: over all pairs while that is cheap, and within cells beyond."""

import math
import os

import numpy as np

from pycrust.optional import installed
from pycrust.selection import checks, faiss_search
from pycrust.selection.arrays import Floats, Ints
from pycrust.selection.lists import Lists
from pycrust.selection.run import Run
from pycrust.selection.space import Space

# Pairs times (width + 40) that are still searched in full: about half a second on two cores.
_FULL_WORK = 2.5e11
_NEIGHBOUR_WORK = 6e10  # the same for points' own neighbours, where a few misses matter less
_FLAT = 3  # up to this width, cells miss next to nothing, so they take over 20 times as soon
_PROBES, _ROUGH_PROBES = 12, 4  # cells that each point of the base lists
_SMALL_BASE, _SMALL_ROUGH_BASE = 2048, 512  # up to these, cells save nothing
_FEW_PAIRS = 2e6  # nor do they here, even in a rough search


def neighbours(space: Space, count: int, run: Run) -> tuple[Ints, Floats]:
    """Each point's `count` < n nearest others, nearest first, and the engine's distances."""
    rows = np.arange(len(space))
    if not count:
        return np.empty((len(rows), 0), np.int64), np.empty((len(rows), 0), np.float32)
    run = run.holding(len(rows) * count * 12)
    return nearest(space, rows, rows, count, run, skip_self=True)


def nearest(
    space: Space,
    base: Ints,
    queries: Ints,
    count: int,
    run: Run,
    *,
    skip_self: bool = False,
    rough: bool = False,
) -> tuple[Ints, Floats]:
    """For each query, `count` near points of `base`, nearest first, and the engine's distances.

    A `rough` search goes through cells as soon as that saves any time, and misses more.
    """
    work = _FULL_WORK / 20 if space.width <= _FLAT else _FULL_WORK
    allowed = (min(work, _NEIGHBOUR_WORK) if skip_self else work) / (space.width + 40)
    full = (
        space.metric == "precomputed"
        or len(base) <= max(_SMALL_ROUGH_BASE if rough else _SMALL_BASE, 16 * count)
        or len(base) * len(queries) <= (_FEW_PAIRS if rough else allowed)
    )
    if run.solver != "exact" and _by_faiss(space, len(base), count, run, full):
        points, distances = faiss_search.nearest(space, base, queries, count, run, skip_self, full)
    elif run.solver == "exact" or full:
        return _in_full(space, base, queries, count, run, skip_self)
    else:
        probes = _ROUGH_PROBES if rough else _PROBES
        points, distances = _in_cells(space, base, queries, count, probes, run, skip_self)
    short = np.flatnonzero(points[:, -1] < 0)
    if len(short):
        found = _in_full(space, base, queries[short], count, run, skip_self)
        points[short], distances[short] = found
    return points, distances


def within_groups(
    space: Space, bases: Lists, queries: Lists, run: Run, *, skip_self: bool = False
) -> tuple[Ints, Floats]:
    """For each of queries.items, a rough search's point of its group's base, and the distance."""
    large = (bases.sizes > _SMALL_ROUGH_BASE) & (bases.sizes * queries.sizes > _FEW_PAIRS)
    small = bases.first(bases.sizes * ~large)
    points, distances = space.nearest(small, queries, 1, run, skip_self=skip_self)
    for group in np.flatnonzero(large):
        places = slice(*queries.offsets[group : group + 2])
        base = bases.at(group)
        asking = base if queries is bases else queries.at(group)
        found = nearest(space, base, asking, 1, run, skip_self=skip_self, rough=True)
        points[places], distances[places] = found
    return points[:, 0], distances[:, 0]


def _by_faiss(space: Space, base: int, count: int, run: Run, full: bool) -> bool:
    """The engine's search is the faster on a CPU. On a GPU, large searches go to faiss-gpu."""
    name = os.environ.get("PYCRUST_SEARCH") or "auto"
    checks.one_of(name, "PYCRUST_SEARCH", ("auto", "native", "faiss"))
    device = space.features.device
    if name == "auto" and device is not None and not full:
        name = "faiss" if installed("faiss-gpu") and faiss_search.reaches(device) else "native"
    return name == "faiss" and faiss_search.serves(space, base, count, run)


def _in_cells(
    space: Space, base: Ints, queries: Ints, count: int, probes: int, run: Run, skip_self: bool
) -> tuple[Ints, Floats]:
    """Each point of `base` lists its nearest cells, and a query sees those that list its own."""
    cells = min(int(math.sqrt(probes * len(base))), len(base) // (2 * count))
    centres = np.sort(run.random(len(base)).choice(base, cells, replace=False))
    cell_of = np.empty(len(space), np.int64)
    cell_of[centres] = np.arange(cells)
    listed = cell_of[_in_full(space, centres, base, min(probes, cells), run)[0]]
    homes = listed if queries is base else cell_of[_in_full(space, centres, queries, 1, run)[0]]
    members = Lists.by_key(np.ascontiguousarray(homes[:, 0]), cells)
    # A crowded cell, as among duplicates, keeps the points that rank it highest.
    by_rank = Lists.by_key(listed.T.ravel(), cells).first(8 * listed.size // cells)
    candidates = Lists(by_rank.offsets, base[by_rank.items % len(base)])
    del listed, homes, by_rank, cell_of

    points = np.empty((len(queries), count), np.int64)
    distances = np.empty((len(queries), count), np.float32)
    step = max(1, min(1 << 22, run.spare // 96) * cells // (len(queries) * count))
    for first in range(0, cells, step):
        part = members.between(first, first + step)
        blocks = candidates.between(first, first + step), part.through(queries)
        found = space.nearest(*blocks, count, run, skip_self=skip_self)
        points[part.items], distances[part.items] = found
    return points, distances


def _in_full(
    space: Space, base: Ints, queries: Ints, count: int, run: Run, skip_self: bool = False
) -> tuple[Ints, Floats]:
    """The exact answer, from as much of `base` at a time as memory holds."""
    step = max(256, run.spare // (2 * (2 * space.width + 128)))
    parts = (Lists.single(base[at : at + step]) for at in range(0, len(base), step))
    found = (
        space.nearest(p, Lists.single(queries), count, run, skip_self=skip_self) for p in parts
    )
    points, distances = next(found)
    for more_points, more_distances in found:
        points, distances = np.hstack([points, more_points]), np.hstack([distances, more_distances])
        best = np.argsort(distances, axis=1, kind="stable")[:, :count]
        points = np.take_along_axis(points, best, 1)
        distances = np.take_along_axis(distances, best, 1)
    return points, distances

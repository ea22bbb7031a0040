"""The measurements of `pycrust bench`."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import pycrust
from pycrust._common.labels import read_labels
from pycrust.profiling.peers import PEERS, Peer
from pycrust.selection.arrays import Floats, Ints
from pycrust.selection.lists import Lists
from pycrust.selection.problem import Problem
from pycrust.selection.run import Run
from pycrust.selection.space import as_space
from pycrust.selection.work import Work

_MOST_LOGITS = 1 << 26


@dataclass(frozen=True)
class Timing:
    """A line of the report. A peer that was left out has only a `note`."""

    name: str
    seconds: float | None = None
    peak_bytes: int | None = None
    cost: float | None = None
    note: str = ""


def synthetic(n: int = 20_000, d: int = 128, count: int = 10) -> tuple[Floats, Ints]:
    """Rows in `count` overlapping classes, whose spread falls off over the columns."""
    random = np.random.default_rng(0)
    labels = random.integers(count, size=n)
    rows = random.standard_normal((count, d))[labels] + random.standard_normal((n, d))
    return (rows / np.arange(1, d + 1) ** 0.5).astype(np.float32), labels


def stages(
    x: Any, labels: Any, k: Any, *, solver: str, peers: bool, **options: Any
) -> Iterator[Timing]:
    """Time the stages, the whole selections and the peers. `options` are those of `select`."""
    labels = None if labels is None else read_labels(labels, len(x))
    plain: dict[str, Any] = {**options, "embedding": None, "solver": solver}
    medoids = partial(pycrust.select, x, labels=labels, method="medoids", **plain)
    picks, whole = _timed("pycrust medoids", partial(medoids, k))
    codes = np.zeros(len(x), np.int64) if labels is None else labels.codes
    count = int(codes.max(initial=0)) + 1

    if labels is not None and len(x) * count <= _MOST_LOGITS:
        logits = np.random.default_rng(0).standard_normal((len(x), count), np.float32)
        yield _timed("gradients", partial(pycrust.Gradients, x, logits, codes), "random logits")[1]
    if picks.solver == "exact":
        # A class's first pick is one pass over its distances.
        one_each = 1 if labels is None else dict.fromkeys(labels.values[picks.indices].tolist(), 1)
        distances = _timed("distances", partial(medoids, one_each))[1]
    else:
        distances = Timing("distances", picks.work.get("search", Work()).seconds)
    yield distances
    if labels is not None:
        yield _timed("vote", partial(pycrust.label_trust, x, labels, **options))[1]
    rest = max((whole.seconds or 0) - (distances.seconds or 0), 0)
    yield Timing("greedy", rest, whole.peak_bytes)
    if labels is not None:
        robust, timing = _timed(
            "pycrust robust", partial(pycrust.select, x, k, labels=labels, solver=solver, **options)
        )
        yield replace(timing, note=robust.solver)
    yield replace(whole, cost=picks.cost, note=picks.solver)

    run = Run.of(threads=options.get("threads"), memory_limit=options.get("memory_limit"))
    budgets = np.bincount(codes[picks.indices], minlength=count)
    problem = Problem(as_space(x, "euclidean", "data", run), Lists.by_key(codes, count), budgets)
    for name, peer in PEERS.items() if peers and len(picks) else ():
        if all(find_spec(module) for module in peer.modules):
            yield _peer(name, peer, problem.only(budgets > 0), run)


def _peer(name: str, peer: Peer, problem: Problem, run: Run) -> Timing:
    """The peer's time for the same classes and budgets, and the cost of its picks."""
    groups, largest = problem.groups, int(problem.groups.sizes.max())
    needed = peer.peak_bytes(largest) + 4 * largest * problem.space.width
    if needed > run.memory_limit:
        return Timing(name, note=f"left out: needs about {needed / 1e6:,.0f} MB")

    def solve() -> Ints:
        found = []
        for group in np.flatnonzero(problem.budgets):
            rows, k = groups.at(group), int(problem.budgets[group])
            chosen = peer.pick(problem.space.read(rows), k) if k < len(rows) else np.arange(k)
            found.append(rows[np.asarray(chosen, np.int64)])
        return np.concatenate(found)

    peer.pick(synthetic(64, 4)[0], 2)  # imports and compiles
    picks, timing = _timed(name, solve)
    coverage = problem.start(run)
    problem.assign(Lists.sized(problem.budgets, picks), coverage, run)
    cost = coverage.distances[groups.items].mean(dtype=np.float64) * problem.space.unit
    return Timing(name, timing.seconds, timing.peak_bytes, float(cost))


def _timed(name: str, call: Callable[[], Any], note: str = "") -> tuple[Any, Timing]:
    """The best of up to five calls within a second, and the memory that the first one adds."""
    before, times = _resident(reset=True), list[float]()
    while len(times) < 5 and sum(times) < 1:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
        if len(times) == 1:
            after = _resident()
    peak = None if before is None or after is None else max(after - before, 0)
    return result, Timing(name, min(times), peak, note=note)


def _resident(*, reset: bool = False) -> int | None:
    """The process's peak memory since the last reset, which only Linux tells."""
    try:
        if reset:
            Path("/proc/self/clear_refs").write_text("5")
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    except OSError:
        return None

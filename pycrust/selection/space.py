"""Points with a distance, and the engine's operations on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pycrust import _core
from pycrust.selection import checks
from pycrust.selection.arrays import Doubles, Floats, Ints, Rows, as_rows, gain
from pycrust.selection.gradients import Gradients
from pycrust.selection.lists import Lists
from pycrust.selection.run import Run

METRICS = ("euclidean", "sqeuclidean", "cosine", "precomputed")
_NATIVE_METRICS = _core.Metric.__members__
_PROBED_ROWS = 64  # of a precomputed matrix, to tell similarities from distances


@dataclass
class Coverage:
    """Each point's nearest pick (-1 for none), and its distance in the space's unit."""

    owners: Ints
    distances: Floats

    @classmethod
    def empty(cls, n: int) -> Coverage:
        return cls(np.full(n, -1, np.int64), np.full(n, np.inf, np.float32))

    def improve(self, rows: Ints, owners: Ints, distances: Floats) -> None:
        nearer = distances < self.distances[rows]
        if not nearer.all():
            rows, owners, distances = rows[nearer], owners[nearer], distances[nearer]
        self.owners[rows], self.distances[rows] = owners, distances


@dataclass(frozen=True)
class Space:
    """A view of some rows. csrc/include/pycrust/space.h defines the distances."""

    features: Rows
    metric: str
    residuals: Rows | None = None
    bias: bool = False
    index: Ints | None = None

    def __len__(self) -> int:
        return self.features.shape[0] if self.index is None else len(self.index)

    @property
    def width(self) -> int:
        """How many numbers a distance reads from each point."""
        return self.features.shape[1] + (self.residuals.shape[1] if self.residuals else 0)

    @property
    def unit(self) -> float:
        """The engine's distances times this are the true ones."""
        return 1 / self.native.distance_gain

    @cached_property
    def native(self) -> _core.Space:
        return _core.Space(
            self.features.native,
            self.residuals.native if self.residuals else None,
            self.bias,
            _NATIVE_METRICS[self.metric],
            self.index,
            gain(max(self.features.magnitude, self.bias)),
            gain(self.residuals.magnitude) if self.residuals else 1.0,
        )

    def stored(self, rows: Ints) -> Ints:
        return np.ascontiguousarray(rows, np.int64) if self.index is None else self.index[rows]

    def take(self, rows: Ints) -> Space:
        """A view in which point i is this space's rows[i]."""
        return Space(self.features, self.metric, self.residuals, self.bias, self.stored(rows))

    def read(self, rows: Ints) -> Floats:
        """The features of some points, on the host."""
        return self.features.read(self.stored(rows)).astype(np.float32, copy=False)

    def engine(self, run: Run) -> _core.Engine:
        return run.engine(self.features.device)

    def cover(
        self,
        candidates: Lists,
        samples: Lists,
        budgets: Ints,
        weights: Floats | None,
        coverage: Coverage,
        run: Run,
        *,
        counted: bool = True,
    ) -> Ints:
        """Greedy picks, which update `coverage`: a budget for each block, or one for them all.

        Only `counted` picks show as progress.
        """
        blocks = len(samples.offsets) - 1
        first_block = np.arange(blocks + 1) if len(budgets) == blocks else np.array([0, blocks])
        state = (weights, coverage.distances, coverage.owners)
        problem = (self.native, candidates, samples, first_block, budgets, *state)
        total, pairs = int(budgets.sum()), _pairs(candidates, samples)
        return run.call(
            "greedy", total, self.engine(run).cover, *problem, picks=counted, pairs=pairs
        )

    def sums(
        self, candidates: Lists, samples: Lists, weights: Floats | None, ranks: Ints, run: Run
    ) -> Doubles:
        """Each candidate's summed distance; the smallest `ranks` of a block are in exact order."""
        problem = (self.native, candidates, samples, weights, ranks)
        total, pairs = len(candidates.items), _pairs(candidates, samples)
        return run.call("sums", total, self.engine(run).sums, *problem, pairs=pairs)

    def nearest(
        self, candidates: Lists, samples: Lists, count: int, run: Run, *, skip_self: bool = False
    ) -> tuple[Ints, Floats]:
        """For each of samples.items, the `count` nearest candidates of its block, or -1."""
        problem = (self.native, candidates, samples, count, skip_self)
        total, pairs = len(samples.items), _pairs(candidates, samples)
        return run.call("search", total, self.engine(run).nearest, *problem, pairs=pairs)

    def table(self, rows: Ints, columns: Ints, run: Run) -> Floats:
        """The distances from each of `rows` to each of `columns`, good to float32's Gram form."""
        out = np.empty((len(rows), len(columns)), np.float32)
        radii, run = np.full(len(self), 1e30, np.float32), run.holding(out.nbytes)
        step = max(1, min(1 << 20, run.spare // 64) // len(columns))
        for at in range(0, len(rows), step):
            part = out[at : at + step]
            problem = (
                self.native,
                Lists.single(rows[at : at + step]),
                Lists.single(columns),
                radii,
            )
            found = run.call(
                "search", len(part), self.engine(run).within, *problem, pairs=part.size
            )
            part[:] = found[2].reshape(part.shape)
        return out

    def weigh(self, picks: Ints, coverage: Coverage, weights: Doubles | None) -> tuple[Any, float]:
        """How many points, or how much weight, each pick stands for; and the mean distance."""
        totals, cost = _core.weigh(self.native, picks, coverage.owners, coverage.distances, weights)
        return totals.astype(np.int64) if weights is None else totals, cost

    def swap(
        self,
        candidates: Lists,
        samples: Lists,
        radii: Floats,
        weights: Floats | None,
        places: Lists,
        run: Run,
    ) -> Ints:
        """Improve the picks at `places` of candidates.items by swaps; return the new picks.

        There is a list of places for each block, or one for them all.
        """
        first = candidates.offsets
        first = first if len(places.offsets) == len(first) else first[[0, -1]]
        problem = (
            self.engine(run),
            self.native,
            candidates,
            samples,
            radii,
            weights,
            first,
            places,
        )
        total, pairs = len(candidates.items), _pairs(candidates, samples)
        found = run.call("swaps", total, _core.swap_picks, *problem, run.threads, pairs=pairs)
        return candidates.items[found]


def _pairs(candidates: Lists, samples: Lists) -> int:
    return int(candidates.sizes.dot(samples.sizes))


def as_space(data: Any, metric: str, name: str, run: Run) -> Space:
    """Check `data`, an array, a tensor or `Gradients`, and put `metric` on it."""
    checks.one_of(metric, "metric", METRICS)
    if isinstance(data, Gradients):
        if metric == "precomputed":
            raise ValueError('metric="precomputed" needs a matrix of distances, got Gradients')
        if data.form != "parameters":
            return Space(as_rows(data.dense(), name, run), metric)
        residuals = as_rows(data.residuals, "residuals", run)
        return Space(as_rows(data.features, "features", run), metric, residuals, data.bias)
    rows = as_rows(data, name, run)
    if metric == "precomputed":
        _check_distances(rows, name)
    return Space(rows, metric)


def _check_distances(rows: Rows, name: str) -> None:
    n = rows.shape[0]
    if n != rows.shape[1]:
        raise ValueError(f'{name} must be square under metric="precomputed", got {rows.shape}')
    # A sample is more like itself than like the average other, under any kernel. Costs that merely
    # have no zero diagonal are so in about half of their rows.
    some = np.arange(0, n, -(-n // _PROBED_ROWS) or 1)
    values = rows.read(some).astype(np.float64)
    alike = (values[np.arange(len(some)), some, None] - values).sum(1) > 0
    if 10 * np.count_nonzero(alike) > 9 * len(some):
        raise ValueError(
            f"{name} must hold distances, but is largest on its diagonal, as similarities are; "
            "convert them, as by s.max() - s"
        )
    if rows.lowest < -1e-6 * rows.magnitude:  # beyond rounding
        raise ValueError(f"{name} must hold distances, which are not negative; got {rows.lowest:g}")

"""Linear discriminants: a head in closed form, with no setting to tune for each k."""

import math
from collections.abc import Iterator

import numpy as np

from pycrust._common.labels import encode
from pycrust.selection.arrays import Floats, Ints
from pycrust.selection.run import Run
from pycrust.selection.space import Space

_WIDEST = 2048  # wider rows are folded to this, since a fit takes time d³
_BLOCK_VALUES = 1 << 20  # read at a time


class LinearHead:
    """Trains on some rows of `space` and tests on others, reading them a block at a time.

    Each column is divided by its range over the rows `train`. That removes its unit, and unlike
    the standard deviation it does not blow up a pixel that is nearly always dark.
    """

    def __init__(self, space: Space, codes: Ints, train: Ints, run: Run) -> None:
        self._space, self._codes = space, codes
        self._width, classes = min(space.width, _WIDEST), int(codes.max()) + 1
        values = min(_BLOCK_VALUES, len(codes) * max(space.width, classes))
        self._step = max(values // max(space.width, classes), 1)
        square = self._width * min(self._width, len(train))
        run.holding(32 * (square + self._width * classes) + 24 * values + 48 * space.width)

        low, high = np.full(space.width, np.inf), np.full(space.width, -np.inf)
        for part in self._parts(train):
            block = space.features.read(train[part])
            low, high = np.minimum(low, block.min(0)), np.maximum(high, block.max(0))
        self._centre = (low + high) / 2
        self._scale = np.divide(1, high - low, out=np.zeros_like(low), where=high > low)
        if space.width > _WIDEST:  # a count sketch (Charikar, Chen and Farach-Colton 2002)
            self._scale *= run.random().choice([-1, 1], space.width)

    def accuracy(self, picks: Ints, test: Ints) -> float:
        """The share of the rows `test` whose label a head trained on `picks` predicts."""
        classes, weights, bias = self._fit(picks)
        right = 0
        for part in self._parts(test):
            predicted = classes[(self._read(test[part]) @ weights + bias).argmax(1)]
            right += int(np.count_nonzero(predicted == self._codes[test[part]]))
        return right / len(test)

    def _fit(self, picks: Ints) -> tuple[Ints, Floats, Floats]:
        """The covariance of k picks is shrunk by d / (d + k) towards a multiple of the identity."""
        picks = picks[np.argsort(self._codes[picks], kind="stable")]
        labels, k, d = encode(self._codes[picks]), len(picks), self._width
        counts = labels.counts()
        means = np.zeros((len(counts), d))
        for part in self._parts(picks):
            present, starts = np.unique(labels.codes[part], return_index=True)
            means[present] += np.add.reduceat(self._read(picks[part]), starts, dtype=np.float64)
        means /= counts[:, None]
        centre, rounded = counts @ means / k, means.astype(np.float32)
        means -= centre
        blocks = (self._read(picks[p]) - rounded[labels.codes[p]] for p in self._parts(picks))

        if k < d:  # Woodbury's identity leaves a k × k system
            spread = np.concatenate(list(blocks))
            gram = (spread @ spread.T).astype(np.float64)
        else:
            gram = np.zeros((d, d))
            for block in blocks:
                gram += block.T @ block
        # The shrunk covariance is (scatter + its trace / k × I) / (k + d). One pick a class has
        # no scatter, and then the nearest mean wins.
        ridge = max(float(gram.trace()) / k, 1e-6 * float(np.square(means).mean()), 1e-20)
        gram[np.diag_indices_from(gram)] += ridge
        if k < d:
            explained = spread.T @ np.linalg.solve(gram, spread @ means.T)
            weights = (k + d) * (means.T - explained) / ridge
        else:
            weights = (k + d) * np.linalg.solve(gram, means.T)
        bias = np.log(counts / k) - ((means / 2 + centre).T * weights).sum(0)
        return labels.classes, weights.astype(np.float32), bias.astype(np.float32)

    def _parts(self, rows: Ints) -> Iterator[slice]:
        return (slice(at, at + self._step) for at in range(0, len(rows), self._step))

    def _read(self, rows: Ints) -> Floats:
        block = self._space.features.read(rows) - self._centre
        block *= self._scale
        if block.shape[1] > _WIDEST:
            folds = math.ceil(block.shape[1] / _WIDEST)
            block = np.pad(block, [(0, 0), (0, folds * _WIDEST - block.shape[1])])
            block = block.reshape(len(rows), folds, _WIDEST).sum(1)
        return np.asarray(block, np.float32)

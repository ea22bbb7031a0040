"""k-medoids as a scikit-learn estimator."""

import warnings
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from pycrust import select
from pycrust.selection import checks
from pycrust.selection.arrays import Ints, as_rows, is_tensor, on_host
from pycrust.selection.lists import Lists
from pycrust.selection.run import Run
from pycrust.selection.space import Space, as_space
from pycrust.selection.weighting import sample_weights

_DTYPES = [np.float64, np.float32]


class KMedoids(ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Clusters around rows of the data: greedy k-medoids, refined by swaps.

    `metric`, `solver`, `refine`, `threads` and `memory_limit` are those of `pycrust.select`.
    `random_state` matters only to the approximate solver. Where X has fewer distinct rows than
    `n_clusters`, some clusters stay empty, and `fit` gives a `ConvergenceWarning`, as KMeans does.

    Attributes:
        medoid_indices_: the medoids' rows in the training data.
        cluster_centers_: those rows.
        labels_: each training row's cluster.
        inertia_: the weighted sum of the distances to the nearest medoid.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: str = "euclidean",
        solver: str = "auto",
        refine: bool = True,
        random_state: Any = 0,
        threads: int | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.solver = solver
        self.refine = refine
        self.random_state = random_state
        self.threads = threads
        self.memory_limit = memory_limit

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> KMedoids:
        X, run = self._validated(X, reset=True), self._run()
        space = as_space(X, self.metric, "X", run)
        weights = sample_weights(sample_weight, len(X))
        rows = np.arange(len(X)) if weights is None else np.flatnonzero(weights)
        if checks.integer(self.n_clusters, "n_clusters", 1) > len(rows):
            raise ValueError(f"n_clusters is {self.n_clusters}, but n_samples={len(rows)}")
        picks = select(
            X,
            self.n_clusters,
            sample_weight=weights,
            metric=self.metric,
            solver=self.solver,
            refine=self.refine,
            seed=_seed(self.random_state),
            threads=self.threads,
            memory_limit=self.memory_limit,
        )
        self.medoid_indices_ = picks.indices
        self.cluster_centers_ = X[self.medoid_indices_]
        self.labels_ = _clusters(space, self.medoid_indices_, np.arange(len(X)), run)
        if (filled := np.count_nonzero(np.bincount(self.labels_[rows]))) < self.n_clusters:
            warnings.warn(
                f"Number of distinct clusters ({filled}) found smaller than n_clusters "
                f"({self.n_clusters}), so the others are empty. X has duplicate points.",
                ConvergenceWarning,
                stacklevel=2,
            )
        self.inertia_ = picks.cost * float(picks.weights.sum())
        self._n_features_out = self.n_clusters
        return self

    def predict(self, X: Any) -> NDArray[np.intp]:
        """Each row's nearest medoid."""
        X = self._checked(X)
        if self.metric == "precomputed":
            return np.asarray(X[:, self.medoid_indices_].argmin(1))
        k, run = len(self.cluster_centers_), self._run()
        space = as_space(np.vstack([self.cluster_centers_, X]), self.metric, "X", run)
        return _clusters(space, np.arange(k), np.arange(k, len(space)), run)

    def transform(self, X: Any) -> NDArray[Any]:
        """Each row's distance to each medoid."""
        X = self._checked(X)
        if self.metric == "precomputed":
            return np.asarray(X[:, self.medoid_indices_])
        distances = pairwise_distances(*self._comparable(X), metric=self.metric)
        return np.asarray(distances, X.dtype)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of the distances to the nearest medoid."""
        nearest = self.transform(X).min(1).astype(np.float64)
        weights = sample_weights(sample_weight, len(nearest))
        return -float(nearest.sum() if weights is None else nearest @ weights)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _checked(self, X: Any) -> NDArray[Any]:
        check_is_fitted(self)
        rows = self._validated(X, reset=False)
        as_rows(rows, "X", self._run())
        return rows

    def _validated(self, X: Any, *, reset: bool) -> NDArray[Any]:
        """NaN is left to the engine's check, which names the row."""
        X = on_host(X, "X") if is_tensor(X) else X
        return np.asarray(
            validate_data(self, X, dtype=_DTYPES, ensure_all_finite=False, reset=reset)
        )

    def _run(self) -> Run:
        return Run.of(threads=self.threads, memory_limit=self.memory_limit)

    def _comparable(self, X: NDArray[Any]) -> list[NDArray[Any]]:
        """X and the medoids, in a form in which scikit-learn measures as the engine does."""
        both = X, self.cluster_centers_
        if self.metric == "cosine":  # zero vectors get a direction of their own
            return [np.column_stack([rows, ~rows.any(1)]) for rows in both]
        # The Gram form cancels on offsets, and its squares may not fit a float32.
        return [rows - self.cluster_centers_[0].astype(np.float64) for rows in both]


def _seed(random_state: Any) -> int:
    return (_remembered if isinstance(random_state, Integral) else _drawn)(random_state)


def _drawn(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31))


_remembered = lru_cache(_drawn)  # starting a RandomState takes as long as a small fit


def _clusters(space: Space, medoids: Ints, rows: Ints, run: Run) -> Ints:
    """For each of `rows`, the place of the nearest of `medoids`."""
    places = np.empty(len(space), np.int64)
    places[medoids] = np.arange(len(medoids))
    return places[space.nearest(Lists.single(medoids), Lists.single(rows), 1, run)[0][:, 0]]

"""A pool query strategy for scikit-activeml."""

from typing import Any

import numpy as np
from scipy.stats import entropy
from skactiveml.base import SingleAnnotatorPoolQueryStrategy
from skactiveml.utils import MISSING_LABEL, is_labeled
from sklearn import clone

from pycrust import select
from pycrust.selection import checks
from pycrust.selection.summary import COORDINATE_METRICS


class MedoidSampling(SingleAnnotatorPoolQueryStrategy):  # type: ignore[misc]
    """Asks for the k-medoids of the candidates, with labelled samples covering their neighbours.

    Given a classifier, each candidate weighs the entropy of its prediction.
    """

    def __init__(
        self,
        metric: str = "euclidean",
        missing_label: Any = MISSING_LABEL,
        random_state: Any = None,
    ) -> None:
        super().__init__(missing_label=missing_label, random_state=random_state)
        self.metric = metric

    def query(
        self,
        X: Any,
        y: Any,
        clf: Any = None,
        fit_clf: bool = True,
        candidates: Any = None,
        batch_size: int = 1,
        return_utilities: bool = False,
    ) -> Any:
        """As in scikit-activeml. A pick's utility is 1 in its own step, and other candidates' 0."""
        X, y, candidates, batch_size, return_utilities = self._validate_data(
            X, y, candidates, batch_size, return_utilities
        )
        pool, mapping = self._transform_candidates(candidates, X, y)
        rows = np.concatenate([pool, X[is_labeled(y, self.missing_label_)]])
        weights = np.ones(len(rows))
        if clf is not None and len(pool):
            doubt = entropy((clone(clf).fit(X, y) if fit_clf else clf).predict_proba(pool), axis=1)
            weights[: len(pool)] = doubt + (1e-6 * doubt.max() or 1)
        picks = select(
            rows,
            batch_size,
            metric=checks.one_of(self.metric, "metric", COORDINATE_METRICS),
            sample_weight=weights,
            keep=np.arange(len(pool), len(rows)),
            seed=self.random_state_.randint(2**31),
        ).indices
        places, width = (np.arange(len(pool)), len(pool)) if mapping is None else (mapping, len(X))
        picks = places[picks]
        if not return_utilities:
            return picks
        utilities = np.full((batch_size, width), np.nan)
        utilities[:, places] = 0
        for step, pick in enumerate(picks):
            utilities[step, pick], utilities[step + 1 :, pick] = 1, np.nan
        return picks, utilities

"""A model of how votes and given labels arise from true classes, fitted without clean labels.

    P(true class c | votes)          ∝  exp(slope · √(c's share of the vote)) · (size of c)^tilt
    P(given label y | true class c)  =  flips[c, y]

This is the confusion model of Dawid and Skene (1979) over a softmax, fitted by EM. The slope is
not fitted, because doubt about the votes and doubt about the labels explain a disagreement equally
well. It is set so that a unanimous vote is all but certain; what still disagrees is label noise.
"""

import numpy as np
from numpy.typing import NDArray

from pycrust._core import EMPTY, SLOTS
from pycrust.selection.arrays import Floats
from pycrust.selection.classes import encode

Choices = NDArray[np.int32]  # class codes, as ballots hold them

_UNANIMOUS_ODDS = 400  # on a class that has every vote, against all the others together
_STEPS = 2  # of EM, for each new count of the votes
_FIRST_NOISE = 0.2
# No flip is taken for rarer than this much noise, spread evenly. Otherwise a few blatant errors in
# a large clean set would be put down to the vote.
_LEAST_NOISE = 0.02
# Each class's flips are shrunk towards the overall rate, spread evenly, by this many samples.
_PRIOR_SAMPLES = 20
_TILT_PRECISION = 2.0  # of a Gaussian prior at 0
# Relative to the mean. Tilted any further, a rare class would claim the labels flipped into it.
_SMALLEST_SIZE = 0.4


class NoiseModel:
    """The fit to the ballots' `classes`, SLOTS x n. It stores only flips that some ballot holds."""

    def __init__(self, classes: Choices, class_count: int) -> None:
        self._classes = classes
        self._class_count = class_count
        filled, given = classes != EMPTY, classes[0]
        # Empty slots have no probability, so they may stand for any pair.
        true = np.where(filled, classes, given).astype(np.int64)
        pairs, where = encode((true * class_count + given).ravel(), true.size)
        self._pair = where.reshape(true.shape)
        self._pair_true, pair_given = np.divmod(pairs, class_count)
        self._pair_right = self._pair_true == pair_given
        # How many classes each slot stands for; the last one holds all those off the ballot.
        self._members = np.vstack([filled, class_count - filled.sum(0)]).astype(np.float32)

        self._slope = float(np.log(_UNANIMOUS_ODDS * (class_count - 1)))
        # Usually falls below 0, which undoes the pull of large classes and of classes of hubs.
        self._tilt = 0.0
        self._sizes = np.bincount(given, minlength=class_count).astype(np.float64)
        self._noise = _FIRST_NOISE
        self._flips = self._even_flips()

    def fit(self, shares: Floats) -> Floats:
        """Improve the fit to new vote shares; return P(true class = slot), (SLOTS + 1) x n."""
        # The root gives a count the same variance at any share.
        by_vote = self._slope * np.sqrt(shares / np.maximum(self._members, 1))
        log_sizes = np.log(np.maximum(self._sizes / self._sizes.mean(), _SMALLEST_SIZE))
        by_size = np.empty_like(shares)
        by_size[:SLOTS], by_size[SLOTS] = log_sizes.take(self._classes), log_sizes.mean()
        for _ in range(_STEPS):
            prior, posterior = self._infer(by_vote + self._tilt * by_size)
            self._refit_flips(posterior)
            self._refit_tilt(np.einsum("sn,sn->n", by_size, posterior - prior))
        return posterior

    def _even_flips(self) -> Floats:
        wrong = self._noise / (self._class_count - 1)
        return np.where(self._pair_right, 1 - self._noise, wrong).astype(np.float32)

    def _infer(self, logits: Floats) -> tuple[Floats, Floats]:
        """Each slot's probability before and after seeing the given label."""
        prior = np.exp(np.maximum(logits - logits.max(0), -50))
        prior *= self._members
        prior /= prior.sum(0)
        posterior = prior.copy()
        posterior[:SLOTS] *= self._flips.take(self._pair)
        posterior[SLOTS] *= self._noise / (self._class_count - 1)
        posterior /= posterior.sum(0)
        return prior, posterior

    def _refit_flips(self, posterior: Floats) -> None:
        counts = np.bincount(self._pair.ravel(), posterior[:SLOTS].ravel())
        unlisted = posterior[SLOTS].sum(dtype=np.float64) / self._class_count
        self._sizes = np.bincount(self._pair_true, counts, self._class_count) + unlisted
        wrong = 1 - counts[self._pair_right].sum() / posterior.shape[1]
        self._noise = float(np.clip(wrong, _LEAST_NOISE, 1 - _LEAST_NOISE))
        shrunk = counts + _PRIOR_SAMPLES * self._even_flips()
        flips = shrunk / (self._sizes[self._pair_true] + _PRIOR_SAMPLES)
        self._flips = np.maximum(flips, _LEAST_NOISE / (self._class_count - 1)).astype(np.float32)

    def _refit_tilt(self, scores: Floats) -> None:
        """One damped Newton step on the likelihood, from each sample's derivative."""
        gradient = scores.sum(dtype=np.float64) - _TILT_PRECISION * self._tilt
        curvature = np.square(scores).sum(dtype=np.float64) + 2 * _TILT_PRECISION
        self._tilt += 0.8 * float(np.clip(gradient / curvature, -1, 1))

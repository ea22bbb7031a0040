"""The native vote, against its formulas in NumPy."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from noisy_data import blobs, flip
from sklearn.neighbors import NearestNeighbors

from pycrust._core import SLOTS, Ballots


def voices(indices, distances):
    """Each voter's weight, by the formula, in float64."""
    near, far = distances[:, [min(1, indices.shape[1] - 1)]].astype(float), distances[:, -1:]
    width = np.maximum(far - near, 1e-4 * far)
    own = np.clip(1 - (distances - near) / width, 0, 1)
    returned = np.clip(1 - (distances - near[indices, 0]) / width[indices, 0], 0, 1)
    weights = np.sqrt(own) * (1 + 8 * returned) / 9
    return weights / (weights.sum(1, keepdims=True) + 1)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.sampled_from([1, 7, 1027]),
    st.integers(1, 32),
    st.sampled_from([1, 2, 5, 60, 40_000]),
    st.integers(0, 99),
)
def test_ballots_match_a_count_by_hand(n, count, class_count, seed):
    rng = np.random.default_rng(seed)
    indices = rng.integers(0, n, (n, count))
    distances = np.sort(rng.random((n, count), np.float32), axis=1)
    codes = rng.integers(0, class_count, n, np.int32)
    ballots = Ballots(indices, distances, codes, 3)
    shares = ballots.count(np.ones(n, np.float32))

    weights = voices(indices, distances)
    for i in {0, n // 2, n - 1}:
        totals = Counter()
        for voter, weight in zip(indices[i], weights[i], strict=True):
            totals[codes[voter]] += float(weight)
        listed = [c for c in ballots.classes[:, i] if c >= 0]
        assert listed[0] == codes[i]
        assert len(set(listed)) == len(listed)
        np.testing.assert_allclose(shares[: len(listed), i], [totals[c] for c in listed], atol=2e-4)
        rivals = sorted((w for c, w in totals.items() if c != codes[i]), reverse=True) + [0] * SLOTS
        expected = [totals[codes[i]], *rivals[: SLOTS - 1], sum(rivals[SLOTS - 1 :])]
        np.testing.assert_allclose(shares[:, i], expected, atol=2e-4)


def test_weights_fall_from_the_second_neighbour_and_copies_have_none():
    voters = np.array([[1, 2, 3, 4], [0, 2, 3, 4], [0, 1, 3, 4], [4, 2, 0, 1], [3, 2, 0, 1]])
    places = np.float32([0, 0, 1, 3, 4])
    ballots = Ballots(voters, abs(places[voters] - places[:, None]), np.array([0, 0, 1, 1, 2]), 1)
    # Sample 0 is 3 from sample 3, at the very end of that one's reach.
    weights = [ballots.count(voter)[:, 0].sum() for voter in np.eye(5, dtype=np.float32)[1:]]
    np.testing.assert_allclose(weights, np.array([0, 1, 1 / 9, 0]) / (2 + 1 / 9), 1e-6)


def dawid_skene(indices, weights, listed):
    """The noise model in float64, on a full table of flips. Returns P(true class = slot)."""
    labels, filled, n, count = listed[:, 0], listed >= 0, len(listed), listed.max() + 1
    rows, same = np.arange(n)[:, None], np.eye(count, dtype=bool)
    slope, others = np.log(400 * (count - 1)), count - filled.sum(1, keepdims=True)
    votes, sizes, noise, tilt = same[labels] * 1.0, np.bincount(labels), 0.2, 0.0
    flips = np.where(same, 1 - noise, noise / (count - 1))
    for _ in range(6):
        counted = np.einsum("nv,nvc->nc", weights, votes[indices])
        shares = counted[rows, listed] * filled
        rest = np.maximum(counted.sum(1) - shares.sum(1), 0)[:, None] / np.maximum(others, 1)
        odds = np.c_[filled, others] * np.exp(slope * np.sqrt(np.c_[shares, rest]))
        logs = np.log(np.maximum(sizes / sizes.mean(), 0.4))
        logs = np.c_[logs[listed], np.full(n, logs.mean())]
        for _ in range(2):
            before = odds * np.exp(tilt * logs)
            after = before * np.c_[flips[listed, labels[:, None]], np.full(n, noise / (count - 1))]
            before, after = (p / p.sum(1, keepdims=True) for p in (before, after))
            pairs = np.zeros((count, count))
            np.add.at(pairs, (listed, labels[:, None]), after[:, :SLOTS])
            sizes = pairs.sum(1) + after[:, SLOTS].sum() / count
            noise = np.clip(1 - after[:, 0].mean(), 0.02, 0.98)
            shrunk = pairs + 20 * np.where(same, 1 - noise, noise / (count - 1))
            flips = np.maximum(shrunk / (sizes[:, None] + 20), 0.02 / (count - 1))
            scores = ((after - before) * logs).sum(1)
            tilt += 0.8 * np.clip((scores.sum() - 2 * tilt) / (scores @ scores + 4), -1, 1)
        best = 1 + after[:, 1:SLOTS].argmax(1)[:, None]
        votes = same[labels] * after[:, :1] + same[listed[rows, best][:, 0]] * after[rows, best]
    return after


@pytest.mark.parametrize("sizes", [[400, 200], [400, 300, 200] + [60] * 6])
def test_the_noise_model_matches_one_on_full_tables(sizes):
    x, y = blobs(sizes)
    labels = flip(y, 0.3)
    distances, indices = NearestNeighbors(n_neighbors=20).fit(x).kneighbors()
    ballots = Ballots(indices, distances.astype(np.float32), labels, 3)
    trust, rivals, merit = ballots.deliberate()

    listed = ballots.classes.T
    chances = dawid_skene(indices, voices(indices, distances), listed)
    assert merit == 1
    np.testing.assert_allclose(trust, chances[:, 0], atol=1e-3)
    best = listed[np.arange(len(x)), 1 + chances[:, 1:SLOTS].argmax(1)]
    assert np.array_equal(rivals, np.where(best < 0, labels, best))

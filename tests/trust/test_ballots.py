from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import rankdata

from pycrust._core import SLOTS, Ballots
from pycrust.selection.lists import Lists
from pycrust.selection.trust.ranks import places, quantiles

quick = settings(max_examples=25, deadline=None, derandomize=True)


def voices(indices, distances):
    """Each voter's weight, by the formula, in float64."""
    near, far = distances[:, [min(1, indices.shape[1] - 1)]].astype(float), distances[:, -1:]
    width = np.maximum(far - near, 1e-4 * far)
    own = np.clip(1 - (distances - near) / width, 0, 1)
    returned = np.clip(1 - (distances - near[indices, 0]) / width[indices, 0], 0, 1)
    weights = np.sqrt(own) * (1 + 8 * returned) / 9
    return weights / (weights.sum(1, keepdims=True) + 1)


@quick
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


@quick
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5)), min_size=1))
def test_ranks_within_classes_match_scipy(pairs):
    codes, values = np.array(pairs).T
    values = values.astype(np.float64)
    for code in set(codes):
        own = codes == code
        expected = (rankdata(values[own]) - 0.5) / own.sum()
        np.testing.assert_allclose(quantiles(values, Lists.by_key(codes, 4))[own], expected)
        assert np.array_equal(places(values, codes)[own], rankdata(-values[own], "ordinal") - 1)

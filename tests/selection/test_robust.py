"""What the robust method picks among the rows that it trusts, and how many it sets aside."""

import numpy as np
import pytest
import reference
from sklearn.datasets import load_digits

import pycrust

_random = np.random.default_rng(0)
TRUE = np.arange(450) % 3
X = 20 * np.eye(12)[TRUE] + _random.normal(size=(450, 12)) * _random.uniform(0.5, 1.5, (450, 1))
WRONG = np.arange(450) % 10 == 0
GIVEN = (TRUE + WRONG) % 3


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "precomputed"])
def test_it_is_the_textbook_greedy_with_lonely_rows_discounted(metric, weighted):
    data = reference.distances(X) if metric == "precomputed" else X
    weights = np.random.default_rng(1).uniform(1, 3, 450) if weighted else np.ones(450)
    options = {"labels": TRUE, "metric": metric, "sample_weight": weights, "keep": [0, 3]}
    found = pycrust.select(data, {0: 15}, embedding=20.0 * np.eye(3)[TRUE], **options)
    assert found.doubted == 0

    d, weights = reference.distances(data, metric)[::3, ::3], weights[::3]
    apart = np.sort(d)[:, 1]
    discounts = ((np.sort(apart)[74] / apart) ** 1.1).clip(0.5, 1)
    expected = reference.greedy(d, 15, weights * discounts, keep=[0, 1])
    assert (found.indices // 3).tolist() == expected != reference.greedy(d, 15, weights, [0, 1])
    chosen = d[:, [*expected, 0, 1]]
    assert found.cost == pytest.approx(np.average(chosen.min(1), weights=weights), rel=1e-4)
    np.testing.assert_allclose(found.weights, np.bincount(chosen.argmin(1), weights)[:15])


@pytest.mark.parametrize("rows", [400, 3000], ids=["full search", "search in cells"])
def test_its_picks_cover_new_rows_better_than_plain_medoids(rows):
    random = np.random.default_rng(0)
    x, new = random.normal(size=(2, rows, 30)) * random.uniform(0.7, 1.3, (2, rows, 1))
    robust, plain = (
        reference.distances(new, y=x[pycrust.select(x, 0.3, labels=[0] * rows, method=m).indices])
        for m in ("robust", "medoids")
    )
    assert robust.min(1).mean() < 0.995 * plain.min(1).mean()


def test_copies_leave_the_other_rows_their_say():
    x = load_digits().data[:40]
    x = np.r_[x, x[:2].repeat(50, 0)]
    picks = pycrust.select(x, 40, labels=np.zeros(140, int)).indices
    assert len(np.unique(x[picks], axis=0)) == 40


def test_the_wrong_labels_are_counted_as_doubted():
    options = {"labels": GIVEN, "embedding": 20.0 * np.eye(3)[TRUE]}
    found = pycrust.select(X, 30, **options)
    assert found.doubted == WRONG.sum() == 450 - found.weights.sum()
    assert pycrust.select(X, 440, **options).doubted == 10
    assert pycrust.select(X, 30, keep=[0, 1, 10], **options).doubted == 43
    assert pycrust.select(X, 30, sample_weight=np.arange(450) >= 100, **options).doubted == 35
    assert pycrust.select(X, 30, labels=GIVEN, method="medoids").doubted == 0

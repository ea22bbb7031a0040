import tracemalloc

import numpy as np
import pytest
from noisy_data import blobs, flip
from sklearn.datasets import load_digits

from pycrust import select
from pycrust.selection.run import Run
from pycrust.selection.trust import assess, gather


def screen(x, labels, budgets=None, memory_limit=None):
    run = Run.of(memory_limit=memory_limit)
    return assess(gather(x, labels, "euclidean", None, run), budgets, run)


@pytest.mark.parametrize("pair", [False, True])
@pytest.mark.parametrize("rate", [0, 0.1, 0.4])
def test_keeps_right_labels_and_drops_wrong_ones_at_any_noise(rate, pair):
    x, y = load_digits(return_X_y=True)
    labels = flip(y, rate, pair)
    trusted, right = screen(x, labels).trusted, labels == y
    assert right[trusted].mean() > 0.985
    assert trusted[right].mean() > 0.99 - rate / 2


def test_overlapping_classes_keep_their_own_sides():
    x, y = blobs([1000, 1000], width=2, spread=0)
    x[y == 1, 0] += 2  # the best classifier errs on 16%
    trusted, on_own_side = screen(x, y).trusted, (x[:, 0] > 1) == y
    assert trusted[on_own_side].mean() > 0.93
    assert trusted.mean() > 0.8


@pytest.mark.parametrize("rate", [0, 0.3])
def test_a_rare_class_survives(rate):
    x, y = blobs([600, 600, 600, 15])
    labels = flip(y, rate)
    trusted = screen(x, labels).trusted
    assert trusted[(labels == 3) & (y == 3)].mean() > 0.8
    assert trusted[(labels == 3) & (y != 3)].sum() <= 2


@pytest.mark.parametrize("rate", [0, 0.3])
@pytest.mark.parametrize("size", [6, 20])
def test_a_small_clean_cluster_beside_another_class_survives(rate, size):
    x, y = blobs([400] * 4)
    rng = np.random.default_rng(1)
    island = x[y == 1].mean(0) + 2 * rng.standard_normal(16) + rng.normal(0, 0.5, (size, 16))
    labels = np.r_[flip(y, rate), np.zeros(size, np.int64)]
    assert screen(np.r_[x, island], labels).trusted[-size:].all()


def test_every_class_keeps_its_most_trusted_samples_even_if_all_are_wrong():
    x, y = blobs([300] * 3)
    y[::30] = 3
    found = screen(x, y, budgets=np.array([5, 5, 5, 5]))
    assert found.trusted[y == 3].sum() == 1
    for label in range(4):
        trust, trusted = found.trust[y == label], found.trusted[y == label]
        assert trust[trusted].min() >= trust[~trusted].max(initial=0)


@pytest.mark.parametrize("k", [40, 200])
def test_picks_stay_pure_where_classes_overlap(k):
    x, y = blobs([500] * 4, spread=0.6)
    labels = flip(y, 0.4)
    assert (labels == y)[select(x, k, labels=labels).indices].mean() >= 0.95


def test_a_large_budget_admits_labels_that_are_merely_probable():
    x, y = blobs([300] * 4, spread=0.6)
    labels = flip(y, 0.4)
    found = screen(x, labels, budgets=np.bincount(labels))
    assert np.array_equal(found.trusted, found.trust >= 0.5)
    assert screen(x, labels).trusted.sum() < found.trusted.sum()


@pytest.mark.parametrize(("n", "classes", "limit"), [(20_000, 4000, 16e6), (60_000, 10, 12e6)])
def test_arrays_stay_within_the_memory_limit(n, classes, limit):
    x, y = blobs([n // classes] * classes, width=8)
    labels = np.unique(flip(y, 0.2), return_inverse=True)[1]
    tracemalloc.start()
    try:
        screen(x, labels, memory_limit=int(limit))
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()

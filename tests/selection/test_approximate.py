"""The approximate solver and the refinement, against the exact solver and brute force."""

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st

import pycrust


def excess(data, k, **options):
    """The approximate solver's cost over the exact one's."""
    s, exact = (pycrust.select(data, k, solver=x, **options) for x in ("approximate", "exact"))
    assert (s.solver, len(set(s.indices))) == ("approximate", len(exact))
    return s.cost / exact.cost - 1


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
@pytest.mark.parametrize("k", [1, 12, 400, 3000])
def test_cost_is_near_the_exact_one(metric, k):
    assert excess(reference.blobs(6000, 6), k, metric=metric) < 0.02


@pytest.mark.parametrize("k", [20, 500])
def test_heavy_tails(k):
    assert excess(np.random.default_rng(0).standard_t(1.5, (8000, 5)), k) < 0.02


@pytest.mark.parametrize("k", [100, 200])
def test_no_outlier_is_lost_among_greater_ones(k):
    x = reference.blobs(8000, 10)
    x[:40] += 3000
    x[40:60] *= np.geomspace(100, 1e5, 20)[:, None]
    assert excess(x, k, metric="sqeuclidean") < 0.03


@pytest.mark.parametrize("k", [200, 400])
def test_rare_rows_are_found_among_copies(k):
    x = reference.blobs(200, 16)[np.random.default_rng(0).zipf(1.5, 5000) % 200]
    assert pycrust.select(x, k, solver="approximate").cost == 0


def test_hubs_are_found():
    x = np.random.default_rng(0).standard_normal((6000, 128), np.float32)
    x[::50] *= 0.2  # each is nearer to most rows than any other row is
    assert excess(x, 150) < 0.003


def test_gradients():
    rng = np.random.default_rng(0)
    h, weight = reference.blobs(5000, 12), rng.normal(size=(12, 4)) / 3
    g = pycrust.Gradients(h, h @ weight, (h @ weight + rng.normal(size=(5000, 4))).argmax(1))
    assert excess(g, 200, method="medoids", by_class=False) < 0.02


@pytest.mark.parametrize("method", ["medoids", "robust", "central", "random"])
def test_the_options_compose(method):
    rng = np.random.default_rng(0)
    x, keep = reference.blobs(7000, 8), np.arange(0, 7000, 90)
    labels = np.where(np.arange(7000) < 60, 2, x[:, 0] > np.median(x[:, 0]))
    options = {"labels": labels, "keep": keep, "sample_weight": rng.random(7000) ** 3}
    assert excess(x, 300, method=method, **options) < 0.02
    assert not set(keep) & set(pycrust.select(x, 300, solver="approximate", **options).indices)


def test_cost_and_weights_are_those_of_the_picks():
    x = reference.blobs(50_000, 4)  # more pairs than 32 bits count
    s = pycrust.select(x, 60, solver="approximate")
    distances = reference.distances(x, y=x[s.indices])
    assert s.cost == pytest.approx(distances.min(1).mean(), rel=1e-5)
    assert s.weights.tolist() == np.bincount(distances.argmin(1)).tolist()


def test_central_finds_nearly_the_same_rows():
    x = reference.blobs(9000, 10)
    found = [pycrust.select(x, 300, method="central", solver=s) for s in ("approximate", "exact")]
    assert len(set(found[0].indices) & set(found[1].indices)) >= 290


@pytest.mark.parametrize("k", [40, 1000])
def test_heavy_duplicates(k):
    x = reference.blobs(30, 5)[np.random.default_rng(0).zipf(1.6, 30_000) % 30]
    s = pycrust.select(x, k, solver="approximate")
    assert (len(set(s.indices)), s.cost) == (k, 0)


def test_picks_follow_the_seed_and_not_the_threads():
    x = reference.blobs(20_000, 8)
    picks = [
        pycrust.select(x, 200, solver="approximate", seed=seed, threads=threads).indices.tolist()
        for seed, threads in [(0, 1), (0, 5), (1, 1)]
    ]
    assert picks[0] == picks[1] != picks[2]


def test_auto_goes_by_size_and_memory():
    x = reference.blobs(4000, 600)
    assert pycrust.select(x, 10).solver == "exact"
    assert pycrust.select(x, 10, memory_limit="6MB").solver == "approximate"
    assert pycrust.select(reference.blobs(150_000, 2), 10).solver == "approximate"


@pytest.mark.parametrize("labelled", [False, True])
def test_a_mapped_file_larger_than_the_limit(tmp_path, labelled):
    x = reference.blobs(24_000, 256, clusters=40)
    np.save(tmp_path / "x.npy", x)
    labels = x[:, 0] > 0 if labelled else None
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    s = pycrust.select(mapped, 200, labels=labels, memory_limit=x.nbytes // 2)
    assert s.cost < 1.02 * pycrust.select(x, 200, labels=labels, solver="approximate").cost


@settings(max_examples=25)
@given(st.integers(1025, 2500), st.floats(0.001, 1), st.integers(1, 2500), st.booleans())
def test_always_k_distinct_picks(n, share, distinct, refine):
    x = reference.blobs(distinct, 3, seed=n)[np.arange(n) % distinct]
    s = pycrust.select(x, share, solver="approximate", refine=refine)
    assert len(set(s.indices)) == round(share * n)
    assert s.weights.sum() == n
    assert s.cost == pytest.approx(reference.cost(x, s.indices), rel=1e-5)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "precomputed"])
@pytest.mark.parametrize("k", [1, 2, 10])
def test_no_swap_is_worth_making_after_refinement(metric, k):
    x, weights = reference.blobs(200, 4, seed=k), np.random.default_rng(0).random(200)
    x = reference.distances(x) if metric == "precomputed" else x
    options = {"metric": metric, "sample_weight": weights}
    s, d = pycrust.select(x, k, refine=True, **options), reference.distances(x, metric)
    assert s.cost == pytest.approx(reference.cost(x, s.indices, metric, weights), rel=1e-5)
    assert s.cost <= pycrust.select(x, k, **options).cost
    for leaving in range(k):
        rest = d[:, np.delete(s.indices, leaving)].min(1, initial=np.inf)
        assert np.average(np.minimum(rest[:, None], d), 0, weights).min() > 0.998 * s.cost


def test_refinement_keeps_classes_and_kept_rows():
    x, labels, keep = reference.blobs(900, 4), np.arange(900) % 3, [0, 1, 5]
    options = {"labels": labels, "method": "medoids", "keep": keep}
    s = pycrust.select(x, {0: 9, 1: 20}, refine=True, **options)
    assert labels[s.indices].tolist() == [0] * 9 + [1] * 20
    assert not set(keep) & set(s.indices)
    assert s.cost < pycrust.select(x, {0: 9, 1: 20}, **options).cost


@pytest.mark.parametrize("limit", [None, "1MB"])
def test_many_small_classes_are_each_refined(limit):
    x, labels = reference.blobs(1000, 4), np.arange(1000) % 25
    x *= 10.0 ** (labels[:, None] % 3)
    budgets = {label: 1 + label % 7 for label in range(25)}
    options = {"labels": labels, "method": "medoids", "memory_limit": limit}
    s = pycrust.select(x, budgets, refine=True, **options)
    assert np.bincount(labels[s.indices]).tolist() == list(budgets.values())
    costs = []
    for label in budgets:
        d = reference.distances(x[labels == label])
        picks = s.indices[labels[s.indices] == label] // 25
        costs.append(d[:, picks].min(1).mean())
        for leaving in range(len(picks)):
            rest = d[:, np.delete(picks, leaving)].min(1, initial=np.inf)
            assert np.minimum(rest[:, None], d).mean(0).min() > 0.998 * costs[-1]
    assert s.cost == pytest.approx(np.mean(costs), rel=1e-5)

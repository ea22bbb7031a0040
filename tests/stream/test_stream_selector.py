"""StreamSelector against `select` and float64 references."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from streaming import GIVEN, TRUE, X, assert_same, streamed

import pycrust
from pycrust.selection.stream import digest, picks

BLOCK = 1536  # rows that are merged at a time, for k up to 192


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
@pytest.mark.parametrize("order", [np.arange(7000), np.argsort(TRUE)], ids=["mixed", "sorted"])
def test_cost_is_near_the_batch_answer(metric, order):
    x = X[order]
    result, cost = streamed(x, 60, metric=metric), pycrust.select(x, 60, metric=metric).cost
    true_cost = reference.cost(x, result.indices, metric)
    assert true_cost < cost * (1.03 if metric == "euclidean" else 1.06)
    assert true_cost <= result.cost < true_cost * (1.15 if metric == "euclidean" else 1.2)
    assert result.indices.dtype == result.weights.dtype == np.int64
    assert len(set(result.indices)) == 60 and result.weights.sum() == len(x)
    np.testing.assert_array_equal(result.rows, x[result.indices])
    assert (result.method, result.solver, result.labels) == ("medoids", "approximate", None)


def test_weights_follow_the_rows_that_each_pick_is_nearest_to():
    result = streamed(X, 12)
    nearest = reference.distances(X, y=result.rows).argmin(1)
    assert np.abs(result.weights - np.bincount(nearest)).sum() < 0.1 * len(X)


def test_a_long_stream_seldom_merges_and_follows_a_drift():
    x = np.random.default_rng(1).normal(size=(20 * BLOCK, 3)).astype(np.float32)
    steady = streamed(x, 60)
    assert 0 < steady.work["greedy"].pairs < 4 * streamed(x[:BLOCK], 60).work["greedy"].pairs
    x = x[np.argsort(x[:, 0])]
    assert reference.cost(x, streamed(x, 60).indices) < 1.04 * reference.cost(x, steady.indices)


@pytest.mark.parametrize("k", [2, 10])
@pytest.mark.parametrize("order", [np.arange(7000), np.argsort(TRUE)], ids=["mixed", "sorted"])
def test_few_picks_keep_few_clusters_and_lose_little(k, order):
    stream = pycrust.StreamSelector(k)
    stream.add(X[order])
    assert len(stream._digest.clusters["id"]) <= 2 * k + 384
    assert reference.cost(X, order[stream.result().indices]) < 1.03 * pycrust.select(X, k).cost


@pytest.mark.parametrize(("metric", "bound"), [("euclidean", 1.03), ("sqeuclidean", 1.06)])
def test_one_pick_for_several_far_groups_is_a_row_from_between_them(metric, bound):
    costs = np.array([reference.distances(X, metric, y=part).mean(0) for part in np.split(X, 28)])
    for seed in range(8):
        rng = np.random.default_rng(seed)
        order = np.argsort(rng.permutation(5)[TRUE] + rng.random(7000))
        pick = order[streamed(X[order], 1, metric=metric).indices[0]]
        assert costs.flat[pick] < bound * costs.min()


def test_far_rows_that_trickle_in_are_not_absorbed():
    x = np.tile(X, (3, 1))
    x[BLOCK + 7 :: BLOCK] += 60
    assert (streamed(x, 20).indices % BLOCK == 7).any()


def test_a_very_large_k_picks_among_the_delegates_alone(monkeypatch):
    monkeypatch.setattr(picks, "_MOST_PAIRS", 0)
    result = streamed(X, 60)
    assert reference.cost(X, result.indices) < 1.04 * pycrust.select(X, 60).cost
    assert result.weights.sum() == len(X)


@pytest.mark.parametrize("labels", [None, GIVEN[:900]])
def test_a_short_stream_gives_what_select_gives(labels):
    assert_same(streamed(X[:900], 30, labels, batch=77), pycrust.select(X[:900], 30, labels=labels))


@pytest.mark.parametrize("by_class", [True, False])
@pytest.mark.parametrize("sort_by", [np.arange(7000), GIVEN, TRUE], ids=["mixed", "given", "true"])
def test_wrong_labels_are_avoided_in_any_order(sort_by, by_class):
    order = np.argsort(sort_by, kind="stable")
    result = streamed(X[order], 120, GIVEN[order], by_class=by_class)
    chosen = order[result.indices]
    assert result.method == "robust" and len(set(chosen)) == 120
    assert np.mean(GIVEN[chosen] == TRUE[chosen]) >= 0.98
    np.testing.assert_array_equal(result.labels, GIVEN[chosen])
    assert result.weights.sum() == pytest.approx((GIVEN == TRUE).sum(), rel=0.1)


@pytest.mark.parametrize("method", ["medoids", "robust"])
@pytest.mark.parametrize("names", [["b", "a", "a late one"], [-3, 900, 70], [0.5, 2.0, 1.0]])
def test_a_class_that_comes_late_gets_its_share(method, names):
    codes = np.repeat([0, 1, 2], [4000, 900, 100])
    x = np.random.default_rng(0).normal(size=(5000, 4)) + 9 * codes[:, None]
    stream = pycrust.StreamSelector(50, method=method)
    for code, name in enumerate(names):
        stream.add(x[codes == code], [name] * (codes == code).sum())
    result = stream.result()
    assert np.bincount(codes[result.indices]).tolist() == [40, 9, 1]
    assert result.labels.tolist() == sorted(names[code] for code in codes[result.indices])


@pytest.mark.parametrize("place", [0, 3000, 6997])
def test_three_far_rows_are_never_lost(place):
    x = X.copy()
    x[place : place + 3] += 500
    assert np.isin(streamed(x, 20).indices, range(place, place + 3)).sum() == 1


def test_k_as_a_mapping_is_met_as_far_as_rows_have_come():
    result = streamed(X, {0: 30, 2: 5, 99: 4}, TRUE)
    assert np.bincount(result.labels).tolist() == [30, 0, 5]
    assert result.weights.sum() <= np.isin(TRUE, [0, 2]).sum()


def test_untrusted_rows_fill_a_shortage():
    rng = np.random.default_rng(0)
    labels = TRUE.copy()
    labels[rng.choice(7000, 40, replace=False)] = 77
    result = streamed(X, {77: 40, 0: 3}, labels)
    assert set(result.indices[3:]) == set(np.flatnonzero(labels == 77))


def test_more_classes_than_picks():
    labels = np.arange(7000) % 700
    for method in ("medoids", "robust"):
        assert len(set(streamed(X, 25, labels, method=method).labels)) == 25


@pytest.mark.parametrize("k", [3, 20])
def test_sample_weights_draw_the_picks(k):
    weights = np.where(TRUE == 1, 2.5, 0.0)
    order = np.argsort(TRUE)  # so that whole blocks weigh nothing
    result = streamed(X[order], k, sample_weight=weights[order])
    best = pycrust.select(X, k, sample_weight=weights).cost
    assert reference.cost(X, order[result.indices], weights=weights) < 1.04 * best
    assert result.weights.sum() == pytest.approx(weights.sum())
    with pytest.raises(ValueError, match="only zeros"):
        streamed(X, k, sample_weight=0 * weights)


@pytest.mark.parametrize("labels", [None, GIVEN[:5000]])
def test_batches_threads_and_questions_change_nothing(labels):
    expected = streamed(X[:5000], 40, labels, batch=5000)
    assert_same(streamed(X[:5000], 40, labels, batch=1, threads=2), expected)

    stream, reused = pycrust.StreamSelector(40), np.empty_like(X[:625])
    for start in range(0, 5000, 625):
        reused[:] = X[start : start + 625]
        stream.add(reused, None if labels is None else labels[start : start + 625])
        stream.result().rows[:] = 0
    assert_same(stream.result(), expected)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    n=st.sampled_from([1, 2, 7, BLOCK - 1, BLOCK, BLOCK + 1, 2500, 2 * BLOCK]),
    k=st.sampled_from([0, 1, 5, 192]),
    classes=st.sampled_from([0, 1, 3, 300]),
    method=st.sampled_from(["auto", "medoids"]),
    metric=st.sampled_from(["euclidean", "cosine"]),
    cuts=st.lists(st.integers(0, 2 * BLOCK), max_size=4),
)
def test_any_stream_gives_distinct_rows_of_its_own(n, k, classes, method, metric, cuts):
    rng = np.random.default_rng(n)
    x = rng.integers(0, 3, (n, 3)).astype(np.uint8)  # full of duplicates and zero vectors
    labels = rng.integers(classes, size=n) if classes else None
    result = streamed(x, k, labels, sorted(cuts), method=method, metric=metric)
    assert len(set(result.indices)) == len(result) == min(k, n) and np.isfinite(result.cost)
    np.testing.assert_array_equal(result.rows, x[result.indices])
    assert_same(result, streamed(x, k, labels, n, method=method, metric=metric))


def test_copies_of_three_rows_are_covered_first():
    x = np.tile(X[:3], (2000, 1))
    result = streamed(x, 10)
    assert len(set(result.indices)) == 10 and set(result.indices[:3] % 3) == {0, 1, 2}
    assert result.cost == 0


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e4), (1e-6, 0), (1e6, 0), (1e30, 0)])
def test_scale_and_offset_do_not_matter(scale, offset):
    moved = streamed(X * np.float32(scale) + np.float32(offset), 30)
    assert moved.cost / scale == pytest.approx(streamed(X, 30).cost, rel=0.02)


def test_layouts_and_tensors_give_the_same_picks():
    torch = pytest.importorskip("torch")
    x = torch.as_tensor(X[:2000]).bfloat16()
    plain = x.float().numpy()
    expected = streamed(plain, 20)
    for data in (x, x.float().requires_grad_(), np.asfortranarray(plain), plain.tolist()):
        stream = pycrust.StreamSelector(20)
        stream.add(data)
        np.testing.assert_array_equal(stream.result().indices, expected.indices)


@pytest.mark.parametrize("labelled", [False, True])
def test_memory_does_not_grow_with_the_stream(labelled):
    stream, held = pycrust.StreamSelector(20, threads=1), []
    tracemalloc.start()
    for _ in range(24):
        stream.add(X[:BLOCK], GIVEN[:BLOCK] if labelled else None)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[-1] - held[5] < X[:BLOCK].nbytes


def test_nothing_added_gives_nothing():
    stream = pycrust.StreamSelector(5)
    stream.add([])
    stream.add(np.empty((0, 3)), [])
    assert (stream.seen, len(stream.result()), stream.result().cost) == (0, 0, 0)


NAN = np.where(np.arange(4000)[:, None] == 3999, np.nan, X[:4000])


@pytest.mark.parametrize(
    ("x", "labels", "weights", "message"),
    [
        (NAN, GIVEN[:4000], None, "row 3999 holds NaN"),
        (X[:5, :3], GIVEN[:5], None, "x must have 8 columns, as before, got 3"),
        (X[0], GIVEN[0], None, r"one row as x\[None\]"),
        (X[:5], None, None, "labels must be numbers, as before, got None"),
        (X[:2], ["a", "b"], None, "labels must be numbers, as before, got strings"),
        (X[:5], GIVEN[:4], None, "one entry for each of 5 rows"),
        (X[:0], GIVEN[:4], None, "one entry for each of 0 rows"),
        (X[:2], [1, np.nan], None, "labels must not be missing"),
        (X[:2], [1, 2], [1, -1], "sample_weight must be finite and not negative"),
        ([["a"] * 8], [1], None, "x must hold real numbers"),
        (pycrust.Gradients(X[:2], X[:2], [0, 1]), None, None, "got Gradients"),
    ],
)
def test_a_bad_batch_is_refused_and_nothing_is_lost(x, labels, weights, message):
    stream = pycrust.StreamSelector(10)
    stream.add(X[:BLOCK], GIVEN[:BLOCK])
    with pytest.raises((ValueError, TypeError), match=message):
        stream.add(x, labels, sample_weight=weights)
    stream.add(X[BLOCK:1600], GIVEN[BLOCK:1600])
    assert_same(stream.result(), streamed(X[:1600], 10, GIVEN[:1600]))


def test_an_interrupted_batch_is_not_added(monkeypatch):
    stream = pycrust.StreamSelector(10)
    stream.add(X[:100])
    absorb = digest.Digest.absorbing

    def interrupted(state, *arguments):
        if state.clusters:
            raise KeyboardInterrupt
        return absorb(state, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(digest.Digest, "absorbing", interrupted)
        stream.add(X[100:])
    stream.add(X[stream.seen :])
    assert_same(stream.result(), streamed(X, 10))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0.1}, "share of a stream"),
        ({"k": -1}, "k must be at least 0"),
        ({"k": {1: 2}, "by_class": False}, "by_class=True"),
        ({"k": {1: 2, "a": 1}}, "all be numbers or all be strings"),
        ({"k": {"a": 2}}, "labels must be strings, like k's keys, got None"),
        ({"k": 5, "method": "central"}, "method must be one of"),
        ({"k": 5, "method": "robust"}, "needs labels"),
        ({"k": 5, "metric": "precomputed"}, "metric must be one of"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pycrust.StreamSelector(**options).add(X[:3])


def test_a_stream_needs_no_torch():
    code = (
        "import sys, numpy, pycrust; stream = pycrust.StreamSelector(2);"
        "stream.add(numpy.eye(3).repeat(900, 0), numpy.arange(2700) % 2); stream.result();"
        "assert not {'torch', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("n", [1000, 7000], ids=["all rows at hand", "merged"])
def test_the_rows_that_no_pick_stands_for_are_counted_as_doubted(n):
    result = streamed(X[:n], 50, GIVEN[:n])
    assert result.doubted == n - result.weights.sum()
    assert result.doubted == pytest.approx(np.sum(GIVEN[:n] != TRUE[:n]), rel=0.1)
    assert streamed(X[:n], 50, GIVEN[:n], method="medoids").doubted == 0

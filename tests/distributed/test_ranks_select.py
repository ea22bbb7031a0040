"""Selection over four gloo ranks, against one machine's and against float64 references."""

import numpy as np
import pandas as pd
import pytest
import reference

import pycrust

torch = pytest.importorskip("torch")
from threaded_ranks import Ranks  # noqa: E402

from pycrust.distributed.link import Link  # noqa: E402

N = 4400
_random = np.random.default_rng(0)
TRUE = np.sort(_random.integers(8, size=N))  # so each shard has classes of its own
GIVEN = np.where(_random.random(N) < 0.3, (TRUE + _random.integers(1, 8, N)) % 8, TRUE)
X = (2 * _random.normal(size=(8, 12))[TRUE] + _random.normal(size=(N, 12))).astype(np.float32)
WEIGHTS = _random.exponential(size=N) * (np.arange(N) >= N // 4)  # all zero on the first rank
LOGITS = (3 * np.eye(8)[TRUE] + _random.normal(size=(N, 8))).astype(np.float32)


@pytest.fixture
def ranks():
    return Ranks(4)


def assert_as_on_one_machine(ranks, data, k, cuts=None, **options):
    found, expected = ranks.select(data, k, cuts, **options), pycrust.select(data, k, **options)
    np.testing.assert_array_equal(found.indices, expected.indices)
    np.testing.assert_allclose(found.weights, expected.weights)
    assert found.cost == pytest.approx(expected.cost, rel=1e-5)
    assert (found.method, found.solver) == (expected.method, expected.solver)
    assert found.weights.dtype == expected.weights.dtype


@pytest.mark.parametrize(
    ("k", "options"),
    [
        (1, {}),
        (10, {}),
        (100, {"cuts": [0, 3000, 3000]}),
        (100, {"cuts": [N, N, N]}),
        (100, {"cuts": [1, 2, 3], "solver": "approximate"}),
        (100, {"metric": "cosine"}),
        (100, {"metric": "sqeuclidean"}),
        (100, {"sample_weight": WEIGHTS}),
        (100, {"keep": np.arange(0, 2000, 50)}),
        (0.4, {}),
    ],
)
def test_medoids_cost_what_they_do_on_one_machine(ranks, k, options):
    found = ranks.select(X, k, **options)
    expected = pycrust.select(X, k, **{name: options[name] for name in options.keys() - {"cuts"}})
    assert found.cost < expected.cost * 1.01
    assert found.work["checks"].calls

    chosen = np.r_[found.indices, options.get("keep", [])].astype(int)
    assert len(set(chosen)) == len(chosen) and len(found) == len(expected)
    distances = reference.distances(X, options.get("metric", "euclidean"), X[chosen])
    weights = options.get("sample_weight")
    assert found.cost == pytest.approx(np.average(distances.min(1), weights=weights), rel=1e-4)
    owned = np.bincount(distances.argmin(1), weights, len(chosen))
    np.testing.assert_allclose(found.weights, owned[: len(found)])


@pytest.mark.parametrize(("k", "keep"), [(20, []), (150, []), (150, [5, 2000, 4000])])
def test_refinement_lowers_the_cost_of_a_divided_group(ranks, k, keep):
    found = ranks.select(X, k, refine=True, keep=keep)
    assert found.cost < ranks.select(X, k, keep=keep).cost
    assert found.cost < 1.01 * pycrust.select(X, k, refine=True, keep=keep).cost
    assert found.cost == pytest.approx(reference.cost(X, [*found.indices, *keep]), rel=1e-5)
    assert len({*found.indices, *keep}) == k + len(keep)


@pytest.mark.parametrize(
    ("k", "options"),
    [
        (90, {}),
        (5, {"keep": [0, N - 1]}),
        (0.1, {"method": "central"}),
        (90, {"refine": True, "sample_weight": WEIGHTS + 1, "metric": "cosine"}),
        ({3: 7, 5: 0, 6: 20}, {"cuts": [0, 0, 100]}),
        (90, {"labels": np.array(["a", "bb", "c", "d", "e", "f", "g", "long"], object)[GIVEN]}),
        (90, {"labels": 100 - 30 * GIVEN}),
    ],
)
def test_classes_that_fit_a_rank_get_one_machines_picks(ranks, k, options):
    assert_as_on_one_machine(ranks, X, k, **{"labels": GIVEN, "method": "medoids", **options})


@pytest.mark.parametrize(
    "options", [{}, {"sample_weight": WEIGHTS, "keep": [7], "cuts": [0, 9, 9]}]
)
def test_central_rows_are_one_machines(ranks, options):
    assert_as_on_one_machine(ranks, X, 50, method="central", **options)


def test_sampled_sums_find_nearly_the_same_rows(ranks, monkeypatch):
    monkeypatch.setattr("pycrust.distributed.divided._JUDGES", 2000)
    found, expected = (s(X, 100, method="central") for s in (ranks.select, pycrust.select))
    assert len(np.intersect1d(found.indices, expected.indices)) > 85
    assert found.solver == "approximate"
    assert ranks.select(X, 100).cost < 1.01 * pycrust.select(X, 100).cost


@pytest.mark.parametrize("labels", [None, TRUE])
def test_random_picks_follow_the_seed_and_spread_over_the_shards(ranks, labels):
    first, again, other = (
        ranks.select(X, 400, labels=labels, method="random", seed=seed) for seed in (1, 1, 2)
    )
    assert first.indices.tolist() == again.indices.tolist() != other.indices.tolist()
    assert len(set(first.indices)) == 400 and first.weights.sum() == N
    assert np.bincount(first.indices * 4 // N).min() > 70


def test_large_and_small_classes_mix(ranks):
    labels = np.where(TRUE < 3, 0, np.where(TRUE < 7, 2, 1))
    labels[0] = 3
    found, expected = (
        s(X, 300, labels=labels, method="medoids") for s in (ranks.select, pycrust.select)
    )
    np.testing.assert_array_equal(labels[found.indices], labels[expected.indices])
    assert found.cost < 1.01 * expected.cost


@pytest.mark.parametrize("order", [np.arange(N), np.argsort(GIVEN)], ids=["true", "given"])
@pytest.mark.parametrize("by_class", [True, False])
def test_wrong_labels_are_avoided_in_sorted_shards(ranks, order, by_class):
    x, given, options = X[order], GIVEN[order], {"by_class": by_class}
    found = ranks.select(x, 160, [0, 1500, 3000], labels=given, **options)
    assert found.method == "robust" and (given == TRUE[order])[found.indices].mean() >= 0.98
    assert found.cost < 1.01 * pycrust.select(x, 160, labels=given, **options).cost


def test_the_embedding_votes(ranks):
    noise = np.random.default_rng(1).normal(size=(N, 3))
    found = ranks.select(noise, 160, labels=GIVEN, embedding=X, keep=[3])
    assert (GIVEN == TRUE)[found.indices].mean() >= 0.98


def test_doubted_rows_fill_a_shortage(ranks):
    found = ranks.select(X, 0.9, labels=GIVEN)
    expected = pycrust.select(X, 0.9, labels=GIVEN)
    np.testing.assert_array_equal(GIVEN[found.indices], GIVEN[expected.indices])
    assert len(set(found.indices)) == len(found)
    assert np.isin(np.flatnonzero(GIVEN == TRUE), found.indices).mean() > 0.999


@pytest.mark.parametrize("form", ["parameters", "logits", "input"])
@pytest.mark.parametrize("method", ["medoids", "central"])
def test_gradients_get_one_machines_picks(ranks, form, method):
    gradients = pycrust.Gradients(X, LOGITS, GIVEN, form=form, weight=X[:8], bias=False)
    assert_as_on_one_machine(ranks, gradients, 40, [0, 1000, 2500], method=method)


def test_gradients_as_one_group_and_under_the_vote(ranks):
    gradients = pycrust.Gradients(X, LOGITS, GIVEN)
    found = ranks.select(gradients, 100, method="medoids", by_class=False)
    dense = reference.gradients(X, LOGITS, GIVEN)
    assert found.cost == pytest.approx(reference.cost(dense, found.indices), rel=1e-4)
    assert found.cost < 1.01 * pycrust.select(dense, 100).cost
    assert (GIVEN == TRUE)[ranks.select(gradients, 100).indices].mean() >= 0.98


@pytest.mark.parametrize("k", [0, 10, 200, 1500])
@pytest.mark.parametrize("refine", [False, True])
def test_copies_of_three_rows(ranks, k, refine):
    found = ranks.select(np.tile(X[:3], (500, 1)), k, refine=refine)
    assert len(set(found.indices)) == k and found.cost == 0
    assert not k or (set(found.indices[:3] % 3) == {0, 1, 2} and found.weights.sum() == 1500)


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e4), (1e-6, 0), (1e6, 0)])
def test_scale_and_offset_do_not_matter(ranks, scale, offset):
    moved = ranks.select(X * np.float32(scale) + np.float32(offset), 100)
    assert moved.cost / scale == pytest.approx(ranks.select(X, 100).cost, rel=0.005)


def test_shards_may_differ_in_type(ranks):
    x = np.round(X[:900])
    shards = [torch.tensor(x[:300]).bfloat16(), [], x[300:600].astype(np.int8), x[600:].tolist()]
    for found in ranks.each(lambda rank: {"shard": shards[rank], "k": 9}):
        np.testing.assert_array_equal(found.indices, pycrust.select(x, 9).indices)


def test_one_rank_is_one_machine():
    assert_as_on_one_machine(Ranks(1), X, 50)


@pytest.mark.parametrize(
    "options", [{}, {"method": "central"}, {"labels": GIVEN}, {"k": 3000, "refine": True}]
)
def test_no_rank_is_sent_all_rows(ranks, monkeypatch, options):
    swap, received = Link._swap, []

    def measured(link, *arguments):
        messages = swap(link, *arguments)
        received.append(sum(map(len, messages)))
        return messages

    monkeypatch.setattr(Link, "_swap", measured)
    wide = np.tile(X, 20)
    ranks.select(wide, **{"k": 100, **options})
    assert 0 < max(received) < 0.55 * wide.nbytes


def test_progress_is_each_ranks_own(ranks):
    heard = []
    ranks.each(
        lambda rank: {
            "shard": X[rank::4],
            "k": 9,
            "progress": None if rank else lambda *a: heard.append(a),
        }
    )
    assert heard[-1] == (9, 9)


def cancel(done, total):
    raise ZeroDivisionError("stop")


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        ({"shard": np.full((9, 12), np.nan)}, ValueError, "row 0 holds NaN"),
        ({"shard": X[:9, :5]}, ValueError, "width must be the same on every rank"),
        ({"labels": np.arange(300)}, ValueError, "kind of labels must be the same"),
        ({"sample_weight": np.ones(300)}, ValueError, "sample_weight must be the same"),
        ({"k": 8}, ValueError, "k must be the same"),
        ({"k": 5000}, ValueError, "k is 5000"),
        ({"k": "9"}, TypeError, "k must be a count"),
        ({"seed": 1}, ValueError, "seed must be the same"),
        ({"keep": [4]}, ValueError, "keep must be the same"),
        ({"metric": "precomputed"}, ValueError, "metric must be one of"),
        ({"timeout": -1}, ValueError, "timeout must be from"),
        ({"memory_limit": 1000}, pycrust.MemoryLimitError, "needs about"),
        ({"progress": cancel}, (RuntimeError, ZeroDivisionError), "stop"),
    ],
)
def test_a_fault_on_one_rank_is_raised_on_all(ranks, fault, kind, message):
    errors = ranks.each(lambda rank: {"shard": X[:300], "k": 9, **(fault if rank == 2 else {})})
    assert all(isinstance(error, kind) and message in str(error) for error in errors)
    assert len(ranks.select(X[:40], 3)) == 3  # and the group is still in step


@pytest.mark.parametrize(
    ("x", "weights", "message"),
    [(X[:0], None, "at least one rank"), (X[:9], np.zeros(9), "only zeros")],
)
def test_nothing_to_pick_from_is_refused(ranks, x, weights, message):
    with pytest.raises(ValueError, match=message):
        ranks.select(x, 1, sample_weight=weights)


def test_a_missing_process_group_is_named():
    with pytest.raises(RuntimeError, match="init_process_group"):
        pycrust.distributed.select(X, 3)


@pytest.mark.parametrize("k", [30, 0.1, 500, {0: 2, 1: 3}])
@pytest.mark.parametrize("method", ["medoids", "robust"])
def test_rows_of_weight_0_are_left_out(ranks, k, method):
    labels = np.arange(800) % 4
    x = X[:800, :4] + 99 * np.eye(4)[labels]
    weights = 1.0 * (labels > 0) * (np.arange(800) >= 250)  # the first shard has none
    options = {"labels": labels, "sample_weight": weights, "method": method, "keep": [5, 700]}
    assert_as_on_one_machine(ranks, x, k, **options)


def test_one_hot_labels(ranks):
    labels = np.arange(800) // 200
    assert_as_on_one_machine(ranks, X[:800], 12, labels=np.eye(4)[labels], method="medoids")


def test_labels_are_judged_over_all_shards(ranks):
    with pytest.raises(ValueError, match="-1 beside"):
        ranks.select(X[:800], 8, labels=np.arange(800) // 200 - 1)
    with pytest.raises(ValueError, match="regression target"):
        ranks.select(X[:40], 8, labels=X[:40, 0])
    said = pd.Categorical(np.arange(800) // 200 - 1)
    assert_as_on_one_machine(ranks, X[:800], 8, labels=said, method="medoids")
    differing = 3000 + np.arange(800) % 200  # within each shard
    assert_as_on_one_machine(ranks, X[:800], 200, labels=differing, method="medoids")


def test_the_doubted_are_counted_over_all_ranks(ranks):
    found = ranks.select(X, 80, labels=GIVEN)
    assert found.doubted == N - found.weights.sum()
    assert found.doubted == pytest.approx(np.sum(GIVEN != TRUE), rel=0.1)
    assert ranks.select(X, N - 7, labels=GIVEN).doubted == 7


def test_robust_picks_from_whole_classes_are_those_of_one_machine(ranks):
    assert_as_on_one_machine(ranks, X, 200, labels=TRUE, embedding=9 * np.eye(8)[TRUE])

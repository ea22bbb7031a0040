"""A row of weight 0 is left out, and similarities are not taken for distances."""

import numpy as np
import pytest
import reference
import torch
from sklearn.metrics.pairwise import pairwise_kernels

import pycrust

N = 600
RANDOM = np.random.default_rng(0)
Y = np.arange(N) % 4
X = (3 * np.eye(4)[Y] + RANDOM.normal(size=(N, 4))).astype(np.float32)
# Nothing of class 0 counts, and little of class 1.
WEIGHTS = RANDOM.integers(1, 4, N) * (RANDOM.random(N) < np.array([0, 0.3, 0.9, 1])[Y])
ROWS = np.flatnonzero(WEIGHTS)


@pytest.mark.parametrize("k", [30, 0.1])
@pytest.mark.parametrize("kind", ["rows", "gradients", "precomputed"])
@pytest.mark.parametrize(
    "options",
    [
        {"method": "robust"},
        {"method": "robust", "embedding": X[:, :3]},
        {"method": "robust", "by_class": False},
        {"method": "medoids", "refine": True},
        {"method": "medoids", "by_class": False, "solver": "approximate"},
        {"method": "central"},
        {"method": "random"},
    ],
)
def test_the_answer_is_that_without_those_rows(k, kind, options):
    def picks(rows):
        data, given = X[rows], {**options, "labels": Y[rows], "sample_weight": WEIGHTS[rows]}
        if kind == "gradients":
            data = pycrust.Gradients(data, data, Y[rows])
        if kind == "precomputed":
            data, given["metric"] = reference.distances(data), kind
        if "embedding" in given:
            given["embedding"] = given["embedding"][rows]
        return pycrust.select(data, k, **given)

    found, expected = picks(np.arange(N)), picks(ROWS)
    np.testing.assert_array_equal(found.indices, ROWS[expected.indices])
    np.testing.assert_allclose(found.weights, expected.weights)
    assert found.cost == pytest.approx(expected.cost)


def test_the_best_medoid_is_passed_over_if_it_weighs_nothing():
    picks = pycrust.select([[0, 0], [2, 0], [1, 2], [1, 0.6]], 1, sample_weight=[1, 1, 1, 0])
    assert picks.indices.tolist() == [0]


@pytest.mark.parametrize("method", ["robust", "medoids"])
def test_they_are_picked_once_no_others_remain(method):
    options = {"labels": Y, "sample_weight": WEIGHTS, "method": method}
    picks = pycrust.select(X, len(ROWS) + 9, **options)
    assert len(set(picks.indices)) == len(ROWS) + 9 and set(picks.indices) > set(ROWS)
    assert not picks.weights[WEIGHTS[picks.indices] == 0].any()
    assert (np.diff(Y[picks.indices]) >= 0).all()
    assert pycrust.select(X, {0: 2}, **options).indices.tolist() == [0, 4]


def test_a_kept_row_covers_whatever_it_weighs():
    line = [[0], [1], [2], [9], [10], [11]]
    picks = pycrust.select(line, 1, keep=[1], sample_weight=[1, 0, 1, 1, 1, 1])
    assert (picks.indices.tolist(), picks.cost) == ([4], pytest.approx(4 / 5))


def test_unlabelled_rows_can_be_left_out_by_their_weight():
    labels = np.where(np.arange(N) < 200, -1, Y)
    picks = pycrust.select(X, 12, labels=labels, sample_weight=labels >= 0)
    expected = 200 + pycrust.select(X[200:], 12, labels=Y[200:]).indices
    np.testing.assert_array_equal(picks.indices, expected)


@pytest.mark.parametrize("copies", [1, 10])
@pytest.mark.parametrize("method", ["robust", "medoids"])
def test_a_stream_leaves_them_out(copies, method, tmp_path):
    order = np.argsort(np.tile(WEIGHTS, copies) > 0, kind="stable") % N  # so whole blocks are 0
    x = X[order] + np.random.default_rng(1).normal(0, 0.1, (len(order), 4))
    stream = pycrust.StreamSelector(30, method=method)
    for rows in np.array_split(np.arange(len(order)), 3):
        stream.add(x[rows], Y[order[rows]], sample_weight=WEIGHTS[order[rows]])
        stream.save(tmp_path / "stream")
        stream = pycrust.StreamSelector.load(tmp_path / "stream")
    found = stream.result()
    expected = pycrust.select(X[ROWS], 30, labels=Y[ROWS], method=method)
    assert WEIGHTS[order[found.indices]].all()
    assert found.labels.tolist() == Y[ROWS[expected.indices]].tolist()


def test_a_samplers_share_is_of_the_rows_that_count():
    sampler = pycrust.CoresetSampler(torch.nn.Linear(4, 4), (X, Y), 0.1, sample_weight=WEIGHTS)
    sampler.set_epoch(50)
    drawn = list(sampler)
    assert len(drawn) == len(sampler) == round(len(ROWS) / 10) and WEIGHTS[drawn].all()


@pytest.mark.parametrize(
    "alike",
    [
        *(pairwise_kernels(X, metric=kernel) for kernel in ("rbf", "cosine", "linear")),
        np.equal.outer(Y, Y),
        -reference.distances(X),
    ],
)
def test_similarities_are_refused(alike):
    with pytest.raises(ValueError, match="similarities"):
        pycrust.select(alike, 3, metric="precomputed")
    with pytest.raises(ValueError, match="similarities"):
        pycrust.audit_labels(alike, Y, metric="precomputed")


@pytest.mark.parametrize(
    "distances", [np.zeros((5, 5)), np.full((7, 7), 0.1), reference.distances(X[:50]) + 3]
)
def test_distances_need_no_zero_diagonal(distances):
    picks = pycrust.select(distances, 1, metric="precomputed")
    assert picks.indices.tolist() == [distances.sum(0).argmin()]

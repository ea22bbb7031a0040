"""Inputs large enough for the CPU engine's shortcuts, none of which may change a result."""

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st

import pycrust
from pycrust.selection.lists import Lists
from pycrust.selection.run import Run
from pycrust.selection.space import as_space

N, D = 530, 515
WIDE = {
    "blobs": lambda rng: reference.blobs(N, D),
    "one long column": lambda rng: rng.normal(size=(N, D)) * np.r_[30, np.ones(D - 1)],
    "sparse": lambda rng: rng.random((N, D)) * (rng.random((N, D)) < 0.05),
    "copies": lambda rng: rng.normal(size=(150, D))[rng.integers(150, size=N)],
    "tight clusters": lambda rng: reference.blobs(N, D) + 300 * np.eye(D)[np.arange(N) % 3],
    "far from zero": lambda rng: reference.blobs(N, D).astype(float) + 1e5,
    "bytes": lambda rng: rng.integers(256, size=(N, D), dtype=np.uint8),
}


def assert_nearest(x, count, metric, rows):
    run, everyone = Run.of(), Lists.single(rows)
    found, _ = as_space(x, metric, "x", run).nearest(everyone, everyone, count, run, skip_self=True)
    true = reference.distances(x[rows], metric).astype(np.float32)
    np.fill_diagonal(true, np.inf)
    assert (found == rows[np.argsort(true, kind="stable")[:, :count]]).all()


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
@pytest.mark.parametrize("kind", WIDE)
def test_wide_rows(isa, kind, metric):
    rng = np.random.default_rng(0)
    x, weights = WIDE[kind](rng), rng.random(N)
    distances, options = (
        reference.distances(x, metric),
        {"metric": metric, "sample_weight": weights},
    )
    assert pycrust.select(x, 12, **options).indices.tolist() == reference.greedy(
        distances, 12, weights
    )
    central = np.argsort((weights[:, None] * distances).sum(0), kind="stable")[:40]
    assert pycrust.select(x, 40, method="central", **options).indices.tolist() == central.tolist()
    assert_nearest(x, 9, metric, np.arange(N))


@pytest.mark.parametrize("limit", [None, "2500kB"])
def test_wide_gradients(isa, limit):
    rng = np.random.default_rng(0)
    h, labels = np.maximum(reference.blobs(N, D + 20), 0), rng.integers(3, size=N)
    logits = 3 * rng.normal(size=(N, 3))
    options = {"method": "medoids", "by_class": False, "solver": "exact", "memory_limit": limit}
    s = pycrust.select(pycrust.Gradients(h, logits, labels), 15, **options)
    distances = reference.distances(reference.gradients(h, logits, labels))
    assert s.indices.tolist() == reference.greedy(distances, 15)


@settings(max_examples=25)
@given(
    seed=st.integers(0, 1000),
    d=st.integers(1, 4),
    levels=st.sampled_from([1, 4, 30, 10_000]),
    count=st.sampled_from([1, 5, 40]),
    metric=st.sampled_from(["euclidean", "sqeuclidean"]),
)
def test_neighbours_in_few_dimensions(seed, d, levels, count, metric):
    """On a grid with heavy tails, many distances tie and the neighbours' reach varies widely."""
    rng = np.random.default_rng(seed)
    x = np.round(rng.standard_t(2, (900, d)) * levels)
    assert_nearest(x, count, metric, rng.permutation(900)[:800])

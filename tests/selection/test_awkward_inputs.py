"""Inputs of kinds that break selection libraries, and arguments that must be refused."""

import numpy as np
import pytest
import reference
import torch

import pycrust

X = reference.blobs(120, 7)
METHODS = ["medoids", "central", "random", "robust"]


def test_distinct_rows_are_covered_before_their_copies(isa):
    s = pycrust.select(np.repeat(X[:3], 50, 0), 10)
    assert sorted(s.indices[:3] // 50) == [0, 1, 2]
    assert (len(set(s.indices)), s.cost, s.weights.sum()) == (10, 0, 150)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_all_zero_rows(method, metric):
    s = pycrust.select(np.zeros((60, 4)), 10, labels=[0, 1] * 30, method=method, metric=metric)
    assert (len(set(s.indices)), s.cost) == (10, 0)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("k", "count"), [(0, 0), (1, 1), (np.int32(7), 7), (0.25, 30), (1.0, 120)])
def test_exactly_k_picks_with_a_class_of_one(method, k, count):
    s = pycrust.select(X, k, labels=["rare"] + ["a"] * 70 + ["b"] * 49, method=method)
    assert len(set(s.indices)) == len(s.indices) == len(s.weights) == count


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e4), (1e-6, 0), (1e6, 0), (1e30, 0)])
def test_offsets_and_scales(isa, scale, offset):
    s, plain = pycrust.select(X.astype(float) * scale + offset, 12), pycrust.select(X, 12)
    assert s.indices.tolist() == plain.indices.tolist()
    assert s.cost == pytest.approx(plain.cost * scale, rel=1e-5)


def test_tight_clusters_far_apart(isa):
    rng = np.random.default_rng(0)
    x = np.repeat(1e3 * rng.normal(size=(3, 16)), 60, 0) + 1e-3 * rng.normal(size=(180, 16))
    expected = reference.cost(x, reference.greedy(reference.distances(x), 12))
    assert pycrust.select(x, 12).cost == pytest.approx(expected, rel=1e-2)


def mapped(x, folder):
    np.save(folder / "x.npy", x)
    return np.load(folder / "x.npy", mmap_mode="r")


FORMS = {
    "sliced": lambda x, _: np.repeat(np.repeat(x, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda x, _: x[::-1, ::-1].copy()[::-1, ::-1],
    "transposed": lambda x, _: np.asfortranarray(x),
    "memory-mapped": mapped,
    "list": lambda x, _: x.tolist(),
    "grad": lambda x, _: torch.tensor(x, requires_grad=True),
    "bfloat16": lambda x, _: torch.tensor(x).bfloat16(),
    **{t: lambda x, _, t=t: x.astype(t) for t in ["f8", "f2", "u1", "i8", ">f4"]},
}


@pytest.mark.parametrize("form", FORMS)
def test_any_layout_gives_the_same_picks(isa, form, tmp_path):
    x = np.random.default_rng(0).integers(200, size=(150, 37)).astype(np.float32)
    data = FORMS[form](x.copy(), tmp_path)
    assert pycrust.select(data, 15).indices.tolist() == pycrust.select(x, 15).indices.tolist()
    assert (data if form == "list" else data.tolist()) == x.tolist()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_row_that_is_not_finite_is_named(isa, value, dtype):
    x = X.astype(dtype)
    x[[77, 101], 6] = value
    with pytest.raises(ValueError, match="row 77"):
        pycrust.select(x, 3)


def test_cosine_with_zero_and_opposite_vectors():
    assert pycrust.select([[1, 0], [-1, 0]], 1, metric="cosine").cost == pytest.approx(2 / 2)
    assert pycrust.select([[1, 0], [0, 0]], 1, metric="cosine").cost == pytest.approx(1 / 2)


@pytest.mark.parametrize("names", [["ant", "bee", "cow"], [-5, -1, 2], [3, 70, 900], [0.5, 1, 2]])
def test_any_labels_are_classes(names):
    codes = np.arange(120) % 3
    s = pycrust.select(X, 12, labels=[names[c] for c in codes], method="medoids")
    assert (s.indices == pycrust.select(X, 12, labels=codes, method="medoids").indices).all()


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"k": 121}, ValueError, "k is 121.*120"),
        ({"k": 119, "keep": [0, 1]}, ValueError, "k is 119.*118"),
        ({"k": -1}, ValueError, "k must be at least 0"),
        ({"k": 2.0}, ValueError, "share"),
        ({"k": "3"}, TypeError, "k must be"),
        ({"k": True}, TypeError, "k must be"),
        ({"k": {0: 1}}, ValueError, "needs labels"),
        ({"k": {9: 1}, "labels": [0] * 120}, ValueError, r"k\[9\]"),
        ({"data": X[0]}, ValueError, "2-D"),
        ({"data": X.reshape(120, 7, 1)}, ValueError, "reshape"),
        ({"data": [[1, 2], [3]]}, ValueError, "rectangular"),
        ({"data": X.astype(str)}, TypeError, "real numbers"),
        ({"data": X * 1j}, TypeError, "real numbers"),
        ({"labels": [0, 1]}, ValueError, "labels.*120"),
        ({"labels": [0] * 119 + [None]}, ValueError, "row 119"),
        ({"method": "best"}, ValueError, "method must be one of"),
        ({"method": "robust"}, ValueError, "needs labels"),
        ({"solver": "fast"}, ValueError, "solver"),
        ({"metric": "precomputed"}, ValueError, "square"),
        ({"embedding": X}, ValueError, "embedding"),
        ({"sample_weight": -np.ones(120)}, ValueError, "sample_weight.*row 0"),
        ({"sample_weight": np.zeros(120)}, ValueError, "only zeros"),
        ({"keep": [120]}, ValueError, "keep.*120"),
        ({"keep": [1.5]}, TypeError, "keep"),
        ({"refine": True, "method": "central"}, ValueError, "refine"),
        ({"threads": 0}, ValueError, "threads"),
        ({"memory_limit": "lots"}, ValueError, "memory_limit"),
        ({"memory_limit": 100}, pycrust.MemoryLimitError, "needs about"),
        ({"progress": "yes"}, TypeError, "progress"),
    ],
)
def test_refusals_name_their_cause(arguments, error, words):
    with pytest.raises(error, match=words):
        pycrust.select(**{"data": X, "k": 3, **arguments})


def test_a_label_that_pandas_lacks_is_named():
    labels = pytest.importorskip("pandas").Series(["a", "b", None] * 40, dtype="string")
    with pytest.raises(ValueError, match="row 2 has none"):
        pycrust.select(X, 4, labels=labels)

"""Neighbour search, by the engine and by FAISS, against brute force."""

import sys

import numpy as np
import pytest
import reference

import pycrust
from pycrust.selection import search
from pycrust.selection.run import Run
from pycrust.selection.space import as_space


@pytest.fixture(params=["native", "faiss"])
def backend(request, monkeypatch):
    monkeypatch.setenv("PYCRUST_SEARCH", request.param)


def neighbours(x, count, metric):
    """What the search finds for the first 300 rows, and those rows' true distances to all."""
    run = Run.of()
    space = as_space(x, metric, "x", run)
    points, distances = search.neighbours(space, count, run)
    distances = distances * space.unit
    true = reference.distances(x[:300], metric, x)
    np.fill_diagonal(true, np.inf)
    np.testing.assert_allclose(distances[:300], np.take_along_axis(true, points[:300], 1), 1e-5)
    assert (np.diff(distances) >= 0).all()
    return points[:300], true


@pytest.mark.parametrize(("metric", "offset"), [("euclidean", 1e4), ("cosine", 0)])
def test_a_small_search_is_exact(backend, metric, offset):
    points, true = neighbours(reference.blobs(500, 9).astype(float) + offset, 7, metric)
    assert points.tolist() == np.argsort(true)[:, :7].tolist()


def test_a_search_in_cells_finds_most_neighbours(backend, monkeypatch):
    monkeypatch.setattr(search, "_FULL_WORK", 0)
    points, true = neighbours(reference.blobs(8000, 9), 10, "euclidean")
    found = np.take_along_axis(true, points, 1) <= np.sort(true)[:, 9:10]
    assert found.mean() > 0.9


def test_a_search_in_cells_fills_every_list_among_duplicates(backend, monkeypatch):
    monkeypatch.setattr(search, "_FULL_WORK", 0)
    x = np.r_[reference.blobs(3, 4), np.zeros((3000, 4))]
    points, _ = neighbours(x, 10, "euclidean")
    assert all(len(set(row) - {-1, i}) == 10 for i, row in enumerate(points.tolist()))


@pytest.mark.parametrize("method", ["medoids", "robust"])
def test_the_approximate_solver_runs_on_faiss(monkeypatch, method):
    x = reference.blobs(5000, 6)
    options = {"labels": x[:, 0] > 0, "method": method, "solver": "approximate"}
    native = pycrust.select(x, 200, **options)
    monkeypatch.setenv("PYCRUST_SEARCH", "faiss")
    assert pycrust.select(x, 200, **options).cost == pytest.approx(native.cost, rel=0.01)


def test_without_faiss_a_job_runs_unless_faiss_was_asked_for(monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    x = reference.blobs(3000, 6)
    assert len(pycrust.select(x, 100, solver="approximate")) == 100
    monkeypatch.setenv("PYCRUST_SEARCH", "faiss")
    with pytest.raises(ImportError, match=r"faiss.*\[cpu\]"):
        pycrust.select(x, 100, solver="approximate")


@pytest.mark.parametrize("count", [1, 5, 33, 299])
def test_ties_go_to_the_lowest_index(count):
    x = np.random.default_rng(count).integers(0, 3, (300, 4)).astype(np.float32)
    points, true = neighbours(x, count, "euclidean")
    assert points.tolist() == np.argsort(true, kind="stable")[:, :count].tolist()


def test_a_table_in_pieces_holds_every_distance():
    x, run = reference.blobs(900, 7), Run.of(memory_limit="2MB")
    space, rows, columns = as_space(x, "euclidean", "x", run), np.arange(900), np.arange(5, 200)
    found = space.table(rows, columns, run) * space.unit
    np.testing.assert_allclose(found, reference.distances(x, y=x[columns]), rtol=1e-3)
    assert run.ledger.stages["search"].calls > 1

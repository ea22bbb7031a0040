"""The search by faiss-gpu, where that is installed and sees a GPU."""

import numpy as np
import pytest
import torch

import pycrust
from pycrust.selection import faiss_search, search
from pycrust.selection.run import Run
from pycrust.selection.space import as_space


@pytest.fixture(autouse=True)
def searches(real_gpu, native_search, monkeypatch):
    """Send every search of over 2,048 rows to FAISS, as large ones go by default."""
    if not pytest.importorskip("faiss").get_num_gpus():
        pytest.skip("needs faiss-gpu")
    monkeypatch.delenv("PYCRUST_SEARCH")
    monkeypatch.setattr(search, "_FULL_WORK", 0)
    calls, nearest = [], faiss_search.nearest
    monkeypatch.setattr(faiss_search, "nearest", lambda *a: calls.append(a) or nearest(*a))
    yield
    assert calls


def blobs(n=20_000, width=8):
    generator = torch.Generator().manual_seed(0)
    centres = 4 * torch.randn(50, width, generator=generator)
    return centres[torch.arange(n) % 50] + torch.randn(n, width, generator=generator)


def assert_finds_neighbours(data, metric="euclidean"):
    run = Run.of()
    space = as_space(data, metric, "data", run)
    points, distances = search.neighbours(space, 10, run)
    distances = distances * space.unit
    rows = data.cpu().double()
    rows = rows / rows.norm(dim=1, keepdim=True) if metric == "cosine" else rows - rows[0]
    true = torch.cdist(rows[:300], rows).fill_diagonal_(torch.inf).numpy()
    true = true**2 / 2 if metric == "cosine" else true
    found = np.take_along_axis(true, points[:300], 1)
    np.testing.assert_allclose(distances[:300], found, rtol=1e-5)
    assert np.mean(found <= np.sort(true)[:, 9:10]) > 0.9


@pytest.mark.parametrize(
    ("metric", "offset", "dtype"),
    [("euclidean", 1e4, torch.float32), ("cosine", 0, torch.float16)],
)
def test_most_neighbours_are_found(metric, offset, dtype):
    assert_finds_neighbours((blobs() + offset).to(dtype).cuda(), metric)


@pytest.mark.parametrize("device", range(min(max(torch.cuda.device_count(), 1), 2)))
def test_the_search_is_on_the_tensor_s_device_and_stream(device):
    source = blobs().cuda(device)
    torch.cuda.synchronize(device)
    with torch.cuda.stream(torch.cuda.Stream(device)), torch.cuda.device(0):
        assert_finds_neighbours(source.clone())


@pytest.mark.parametrize("method", ["medoids", "robust"])
def test_the_approximate_solver_repeats_and_costs_what_the_cpu_s_does(method):
    rows = blobs()
    options = {"labels": rows[:, 0] > 0, "method": method, "by_class": False}
    got, again, wanted = (
        pycrust.select(data, 3000, solver="approximate", **options)
        for data in (rows.cuda(), rows.cuda(), rows)
    )
    np.testing.assert_array_equal(got.indices, again.indices)
    assert got.cost == pytest.approx(wanted.cost, rel=0.02)

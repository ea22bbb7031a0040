"""Whatever is selected from a CUDA tensor is what the CPU selects from the same values."""

import numpy as np
import pytest
import torch

import pycrust
from pycrust.selection import cuda, search
from pycrust.selection.run import Run
from pycrust.selection.search import neighbours
from pycrust.selection.space import as_space


def blobs(n=200, width=11, classes=3, wrong=0.2):
    random = np.random.default_rng(n)
    labels = random.integers(classes, size=n)
    rows = 3 * random.normal(size=(classes, width))[labels] + random.normal(size=(n, width))
    labels = np.where(random.random(n) < wrong, random.integers(classes, size=n), labels)
    return rows.astype(np.float32), labels


def assert_same(got, wanted):
    np.testing.assert_array_equal(got.indices, wanted.indices)
    np.testing.assert_allclose(got.weights, wanted.weights)
    assert got.cost == pytest.approx(wanted.cost, rel=1e-5)
    assert (got.method, got.solver) == (wanted.method, wanted.solver)


def assert_as_on_cpu(on_gpu, rows, k, **options):
    assert_same(pycrust.select(on_gpu(rows), k, **options), pycrust.select(rows, k, **options))


@pytest.mark.parametrize("method", ["medoids", "central", "robust", "random"])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "precomputed"])
def test_methods_and_metrics(on_gpu, method, metric):
    rows, labels = blobs()
    if metric == "precomputed":  # not symmetric, so that rows and columns cannot be mixed up
        rows = np.linalg.norm(rows[:, None] - rows, axis=2) * np.linspace(1, 2, len(rows))
    assert_as_on_cpu(on_gpu, rows, 20, labels=labels, method=method, metric=metric)


@pytest.mark.parametrize("method", ["medoids", "central", "robust", "random"])
def test_approximate_solver(on_gpu, method):
    rows, labels = blobs(1300 if method != "robust" else 1500, 4)
    options = {"labels": labels, "method": method, "by_class": False, "solver": "approximate"}
    got, wanted = (pycrust.select(data, 64, **options) for data in (on_gpu(rows), rows))
    assert len(set(got.indices)) == 64
    assert got.cost == pytest.approx(wanted.cost, rel=0.02)


@pytest.mark.parametrize("method", ["medoids", "robust"])
def test_refining_by_class(on_gpu, method):
    rows, labels = blobs()
    options = {"labels": labels, "method": method, "keep": [5, 6]}
    got = pycrust.select(on_gpu(rows), 12, refine=True, **options)
    assert_same(got, pycrust.select(rows, 12, refine=True, **options))
    assert got.cost < pycrust.select(rows, 12, **options).cost


def test_refining_an_approximate_solution(on_gpu):
    rows, _ = blobs(1100, 3)
    options = {"solver": "approximate", "sample_weight": 1 + np.arange(1100) % 3, "keep": [7]}
    got = pycrust.select(on_gpu(rows), 30, refine=True, **options)
    nearest = np.linalg.norm(rows[:, None] - rows[[7, *got.indices]], axis=2).min(1)
    assert got.cost == pytest.approx(np.average(nearest, weights=options["sample_weight"]), 1e-5)
    assert got.cost < pycrust.select(rows, 30, **options).cost


def test_searching_within_cells(on_gpu, monkeypatch):
    monkeypatch.setattr(search, "_FULL_WORK", 0)
    rows, _ = blobs(2100, 3)
    spaces = [as_space(data, "euclidean", "data", Run.of()) for data in (on_gpu(rows), rows)]
    (points, distances), (wanted, _) = (neighbours(space, 3, Run.of()) for space in spaces)
    assert np.mean(points == wanted) > 0.99
    true = np.linalg.norm(rows[points] - rows[:, None], axis=2)
    np.testing.assert_allclose(distances * spaces[0].unit, true, 1e-5)


def test_trust_with_the_data_and_the_embedding_apart(on_gpu):
    rows, labels = blobs()
    wanted = pycrust.label_trust(rows, labels)
    np.testing.assert_allclose(pycrust.label_trust(on_gpu(rows), on_gpu(labels)), wanted, atol=1e-4)
    wanted = pycrust.select(rows[:, :4], 9, labels=labels, embedding=rows)
    assert_same(pycrust.select(rows[:, :4], 9, labels=labels, embedding=on_gpu(rows)), wanted)
    assert_same(pycrust.select(on_gpu(rows[:, :4]), 9, labels=labels, embedding=rows), wanted)


@pytest.mark.parametrize(
    "options",
    [
        {"keep": [3, 50, 199]},
        {"sample_weight": np.arange(200) % 4},
        {"refine": True},
        {"memory_limit": "120kB", "solver": "exact"},  # too little for the distances
    ],
    ids=lambda options: next(iter(options)),
)
def test_options(on_gpu, options):
    rows, _ = blobs()
    plenty = {**options, "memory_limit": None}
    assert_same(pycrust.select(on_gpu(rows), 9, **options), pycrust.select(rows, 9, **plenty))


@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32]
)
def test_strided_tensors_of_each_dtype(on_gpu, dtype):
    values = torch.from_numpy(blobs(22)[0]).repeat(1, 14) * torch.linspace(1, 9, 154)
    values = values.abs().to(dtype)
    got = pycrust.select(on_gpu(values).T[1::2, ::3], 7)
    assert_same(got, pycrust.select(values.T[1::2, ::3].float().contiguous(), 7))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("offset", "scale"), [(1e4, 1), (0, 1e-6), (0, 1e6), (0, 1e-40)])
def test_offsets_and_scales(on_gpu, metric, offset, scale):
    rows = (blobs()[0].astype(np.float64) * scale + offset).astype(np.float32)
    assert_as_on_cpu(on_gpu, rows, 8, metric=metric)


@pytest.mark.parametrize("k", [0, 1, 10])
def test_duplicates_and_zeros(on_gpu, k):
    assert_as_on_cpu(on_gpu, np.float32([[0, 0], [1, 2], [-4, 1]]).repeat(50, 0), k)
    assert_as_on_cpu(on_gpu, np.zeros((10, 3), np.float32), k, metric="cosine")


def test_distances_that_rounding_took_below_zero(on_gpu):
    groups = np.arange(12) // 4
    noise = np.random.default_rng(0).uniform(-1e-8, 1e-7, (12, 12))
    distances = np.float32((groups[:, None] != groups) - noise)
    picks = pycrust.select(on_gpu(distances), 12, metric="precomputed").indices
    assert sorted(groups[picks[:3]]) == [0, 1, 2] and len(set(picks)) == 12


@pytest.mark.parametrize("weighted", [False, True])
def test_picks_after_far_outliers(on_gpu, weighted):
    rows = blobs()[0].astype(np.float64)
    rows[:3] *= [[1e6], [1e10], [1e14]]
    weights = 1 + np.arange(200) % 3 if weighted else None
    assert_as_on_cpu(on_gpu, rows, 15, keep=[9], sample_weight=weights)


def test_neighbours_by_cosine(on_gpu):
    rows, run = blobs()[0] + 100, Run.of()
    got, wanted = (
        neighbours(as_space(data, "cosine", "data", run), 40, run) for data in (on_gpu(rows), rows)
    )
    np.testing.assert_array_equal(got[0], wanted[0])
    np.testing.assert_allclose(got[1], wanted[1], rtol=1e-5)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_gradients_are_autograd_s(on_gpu, dtype, bias):
    generator = torch.Generator().manual_seed(0)
    features, logits = (torch.randn(37, d, generator=generator).mul(4).to(dtype) for d in (45, 35))
    labels = torch.arange(37) % 35
    gradients = pycrust.Gradients(on_gpu(features), on_gpu(logits), on_gpu(labels), bias=bias)

    inputs = torch.cat([features.double(), torch.ones(37, int(bias))], 1)
    heads = torch.zeros(37, 35, 45 + bias, dtype=torch.float64, requires_grad=True)
    outputs = logits.double() + (heads @ inputs[..., None])[..., 0]
    torch.nn.functional.cross_entropy(outputs, labels, reduction="sum").backward()
    dense = gradients.dense()
    assert dense.device == gradients.features.device
    np.testing.assert_allclose(dense.numpy(force=True), heads.grad.flatten(1), rtol=1e-5)


@pytest.mark.parametrize("method", ["medoids", "central", "robust"])
def test_selecting_gradients(on_gpu, method):
    rows, labels = blobs()
    logits = rows[:, :3] / 2
    got = pycrust.select(pycrust.Gradients(on_gpu(rows), on_gpu(logits), labels), 15, method=method)
    assert_same(got, pycrust.select(pycrust.Gradients(rows, logits, labels), 15, method=method))


def test_a_nan_s_row_is_named(on_gpu):
    rows, _ = blobs()
    rows[[77, 150], 10] = np.nan
    with pytest.raises(ValueError, match="row 77"):
        pycrust.select(on_gpu(rows), 3)


def test_too_little_memory_is_refused(on_gpu):
    with pytest.raises(pycrust.MemoryLimitError, match="memory_limit"):
        pycrust.select(on_gpu(blobs()[0]), 3, solver="exact", memory_limit=22_000)


def test_progress_can_cancel(on_gpu):
    def cancel(done, total):
        if done:
            raise KeyboardInterrupt

    rows, _ = blobs()
    with pytest.raises(KeyboardInterrupt):
        pycrust.select(on_gpu(rows), 50, progress=cancel)
    assert_as_on_cpu(on_gpu, rows, 3)


def test_torch_s_out_of_memory_error_gets_through(on_gpu, monkeypatch):
    rows, _ = blobs()
    data, empty = on_gpu(rows), torch.empty

    def scarce(size, **options):
        if size > 100_000:
            raise torch.OutOfMemoryError("out of memory")
        return empty(size, **options)

    with monkeypatch.context() as patch:
        patch.setattr(torch, "empty", scarce)
        with pytest.raises(torch.OutOfMemoryError):
            pycrust.select(data, 3)
    assert_as_on_cpu(on_gpu, rows, 3)


def test_a_build_without_cuda_says_so(as_if_on_gpu, monkeypatch):
    monkeypatch.setattr(cuda._core, "with_cuda", False)
    with pytest.raises(RuntimeError, match="built without CUDA"):
        pycrust.select(as_if_on_gpu(blobs()[0]), 3)


@pytest.mark.skipif(not pycrust.info()["cuda"], reason="needs a build with CUDA")
def test_a_missing_device_raises():
    core = cuda._core
    values = np.zeros((1, 1), np.float32)
    matrix = core.Matrix(values, values.ctypes.data, core.Dtype.float32, 1, 1, 1, 1)
    with pytest.raises(RuntimeError, match="CUDA error"):
        core.cuda_engine(core.Gpu(1000, 0, bytes)).inspect(matrix, 1 << 20, None)

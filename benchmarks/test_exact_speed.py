"""Exact k-medoids, from the features to the indices, beside other implementations of the greedy."""

import heapq
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from realdata import fashion_mnist, fashion_rows

import pycrust
from pycrust.profiling.peers import apricot, submodlib


def numpy_distances(x):
    x = x - x.mean(0)
    squares = np.einsum("ij,ij->i", x, x)
    d = x @ x.T
    d *= -2
    d += squares
    d += squares[:, None]
    return np.sqrt(np.maximum(d, 0, out=d), out=d)


def numpy_greedy(x, k):
    return lazy_greedy(numpy_distances(x), k)


def lazy_greedy(d, k):
    picks = [int(d.sum(1).argmin())]
    nearest = d[picks[0]].copy()
    heap = [(-np.inf, j) for j in range(len(d)) if j != picks[0]]
    while len(picks) < k:
        j = heapq.heappop(heap)[1]
        gain = np.maximum(nearest - d[j], 0).sum()
        if heap and gain < -heap[0][0]:
            heapq.heappush(heap, (-gain, j))
        else:
            picks.append(j)
            np.minimum(nearest, d[j], out=nearest)
    return picks


def installed(**peers):
    return {name: runner for name, runner in peers.items() if find_spec(name)}


def assert_equal_cost(x, times):
    x = torch.as_tensor(x).double()
    costs = [torch.cdist(x, x[list(picks)]).amin(1).mean().item() for _, picks in times.values()]
    assert costs == pytest.approx([costs[0]] * len(costs), rel=1e-3)


@pytest.mark.parametrize(
    ("n", "d", "k"), [(500, 784, 20), (6000, 784, 200), (6000, 10, 600), (20000, 64, 1000)]
)
def test_medoids(race, n, d, k):
    x = fashion_rows(n, d)
    runners = {
        "pycrust": lambda: pycrust.select(x, k, solver="exact").indices,
        "numpy": lambda: numpy_greedy(x, k),
        **installed(apricot=lambda: apricot(x, k)),
    }
    if n < 20000:  # beyond that, its copies of the matrix outgrow 24 GB
        runners |= installed(submodlib=lambda: submodlib(x, k))
    assert_equal_cost(x, race(runners, rounds=20 if n < 1000 else 2))


def test_gradients(race):
    from opacus import GradSampleModule

    n, k = 3000, 100
    torch.manual_seed(0)
    body = torch.nn.Sequential(torch.nn.Linear(784, 1280), torch.nn.ReLU())
    h = body(torch.as_tensor(fashion_rows(n, 784))).detach()
    y = torch.as_tensor(fashion_mnist()["y_train"][:n])
    head = torch.nn.Linear(1280, 10)
    optimiser = torch.optim.Adam(head.parameters(), 3e-3)
    for _ in range(50):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(head(h), y).backward()
        optimiser.step()
    wrapped = GradSampleModule(head, loss_reduction="sum")

    def dense():
        wrapped.zero_grad(set_to_none=True)
        torch.nn.functional.cross_entropy(wrapped(h), y, reduction="sum").backward()
        return torch.cat([head.weight.grad_sample.flatten(1), head.bias.grad_sample], 1)

    def ours():
        with torch.no_grad():
            gradients = pycrust.Gradients(h, torch.addmm(head.bias, h, head.weight.T), y)
        return pycrust.select(gradients, k, method="medoids", by_class=False).indices

    times = race(
        {
            "pycrust": ours,
            "numpy": lambda: numpy_greedy(dense().numpy(), k),
            **installed(apricot=lambda: apricot(dense(), k)),
            **installed(submodlib=lambda: submodlib(dense(), k)),
        }
    )
    assert_equal_cost(dense(), times)


def test_central(race):
    x = fashion_rows(6000, 784)
    tensor = torch.as_tensor(x)
    race(
        {
            "pycrust": lambda: pycrust.select(x, 600, method="central"),
            "torch": lambda: torch.cdist(tensor, tensor).sum(1).topk(600, largest=False),
        }
    )


def test_distance_kernel(race, report):
    """One pick is one triangle of distances, with the reading, packing and roots included."""
    n, d = 6000, 784
    x = fashion_rows(n, d)
    other, out = x.T.copy(), np.empty((n, n), np.float32)
    times = race(
        {"pycrust": lambda: pycrust.select(x, 1), "sgemm": lambda: np.matmul(x, other, out)}, 5
    )
    ours, blas = n * n * d / times["pycrust"][0], 2 * n * n * d / times["sgemm"][0]
    report(f"{ours / 1e9:.0f} Gop/s, {ours / blas:.0%} of BLAS's {blas / 1e9:.0f} GFLOP/s")


def test_import(report):
    code = "import numpy; from time import time; t = time(); import pycrust; print(time() - t)"
    seconds = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5)]
    report(f"{min(seconds) * 1e3:.1f} ms beyond NumPy")

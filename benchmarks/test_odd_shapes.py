"""Every selection function and interface on shapes that nothing was tuned for, beside a peer."""

import inspect
import subprocess
import sys
import time
from functools import partial

import kmedoids
import numpy as np
import odd_shapes as plain
import pytest
import torch
from odd_shapes import BATCH, SHAPES, by_class
from test_exact_speed import lazy_greedy, numpy_distances, numpy_greedy
from torch.utils.data import DataLoader, TensorDataset

import pycrust
from pycrust.integrations.sklearn import KMedoids
from pycrust.profiling.peers import faiss_kmeans


def faster_pam(x, k):
    """With NumPy's distances, which are quicker than torch's on these shapes."""
    return kmedoids.fasterpam(numpy_distances(x), k, random_state=0).medoids


def selecting(peer, **options):
    return lambda x, k, groups, labels: (
        lambda: pycrust.select(x, k, labels=groups, **{"method": "medoids", **options}),
        lambda: by_class(peer, x, groups, k),
    )


def robust(x, k, groups, labels):
    return lambda: pycrust.select(x, k, labels=labels), lambda: plain.plain_robust(x, labels, k)


def label_trust(x, k, groups, labels):
    return lambda: pycrust.label_trust(x, labels), lambda: plain.plain_vote(x, labels)


def gradients(x, k, groups, labels):
    labels = labels if groups is None else groups
    h = x.astype(np.float32)
    logits = h @ np.random.default_rng(0).standard_normal((h.shape[1], labels.max() + 1), h.dtype)
    options = {"method": "medoids", "by_class": groups is not None}
    return (
        lambda: pycrust.select(pycrust.Gradients(x, logits, labels), k, **options),
        lambda: plain.numpy_gradients(x, logits, labels, k, groups),
    )


def stream(x, k, groups, labels):
    def ours():
        selector = pycrust.StreamSelector(k, method="medoids")
        for at in range(0, len(x), BATCH):
            selector.add(x[at : at + BATCH], None if groups is None else groups[at : at + BATCH])
        return selector.result()

    return ours, lambda: by_class(plain.minibatch_kmeans, x, groups, k)


def replay_buffer(x, k, groups, labels):
    return lambda: pycrust.ReplayBuffer(k).update(x, labels), robust(x, k, groups, labels)[1]


def estimator(x, k, groups, labels):
    """It takes no classes, so each is fitted by itself."""
    peer = lambda x, k: kmedoids.KMedoids(k, metric="euclidean", random_state=0).fit(x)  # noqa: E731
    return (
        lambda: by_class(lambda x, k: KMedoids(k).fit(x).medoid_indices_, x, groups, k),
        lambda: by_class(lambda x, k: peer(x, k).medoid_indices_, x, groups, k),
    )


# Each gives pycrust's runner and the peer's.
FUNCTIONS = {
    "medoids": selecting(numpy_greedy),
    "central": selecting(plain.numpy_central, method="central"),
    "approximate": selecting(faiss_kmeans, solver="approximate"),
    "refine": selecting(faster_pam, refine=True),
    "robust": robust,
    "label_trust": label_trust,
    "Gradients": gradients,
    "stream": stream,
    "ReplayBuffer": replay_buffer,
    "KMedoids": estimator,
}


def settled(x):
    time.sleep(0.25)  # BLAS's threads spin for a while after the last peer, and would take a core
    return {"rounds": 30 if len(x) < 1000 else 2 if len(x) < 10_000 else 1, "warm": False}


@pytest.mark.filterwarnings("ignore:neighbours share labels")
@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("shape", SHAPES)
def test_shape(race, shape, function):
    data = SHAPES[shape]()
    ours, peer = FUNCTIONS[function](*data)
    race({"pycrust": ours, "peer": peer}, **settled(data.x))


def torch_greedy(x, k):
    x = torch.as_tensor(x)
    return lazy_greedy(torch.cdist(x, x).numpy(), k)


@pytest.mark.parametrize("shape", SHAPES)
def test_tensor(race, shape):
    x, k, groups, _ = SHAPES[shape]()
    runners = {
        "pycrust": partial(pycrust.select, torch.as_tensor(x), k, labels=groups, method="medoids"),
        "peer": partial(by_class, torch_greedy, x, groups, k),
    }
    race(runners, **settled(x))


@pytest.mark.parametrize("shape", SHAPES)
def test_coreset(race, shape):
    """The network is one linear layer, so that its passes hide nothing."""
    x, k, _, labels = SHAPES[shape]()
    dataset = TensorDataset(torch.as_tensor(x), torch.as_tensor(labels))
    model = torch.nn.Linear(x.shape[1], labels.max() + 1, dtype=dataset[0][0].dtype)
    loader = DataLoader(dataset, 256)

    @torch.inference_mode()
    def peer():
        rows, _, given = map(torch.cat, zip(*((h, model(h), y) for h, y in loader), strict=True))
        return plain.plain_robust(rows.numpy(), given.numpy(), k)

    runners = {"pycrust": lambda: pycrust.coreset(model, loader, k), "peer": peer}
    race(runners, **settled(x))


def running(*command):
    return partial(subprocess.run, list(map(str, command)), check=True, capture_output=True)


SCRIPT = """
import heapq, sys, numpy as np
{}
data = np.load(sys.argv[1])
print(by_class(numpy_greedy, data["x"], data.get("y"), int(sys.argv[2])))
""".format(
    "\n".join(map(inspect.getsource, [numpy_distances, lazy_greedy, numpy_greedy, by_class]))
)


@pytest.mark.parametrize("shape", SHAPES)
def test_command(race, tmp_path, shape):
    """Both start Python and read the file."""
    x, k, groups, _ = SHAPES[shape]()
    file, options = tmp_path / "data.npz", ["-k", k, "--method", "medoids", "--key", "x", "-q"]
    np.savez(file, x=x, **{} if groups is None else {"y": groups})
    options += [] if groups is None else ["--labels", "y"]
    ours = running(sys.executable, "-m", "pycrust", "select", file, *options)
    race({"pycrust": ours, "peer": running(sys.executable, "-c", SCRIPT, file, k)}, rounds=1)


@pytest.mark.parametrize("shape", SHAPES)
def test_native(request, race, tmp_path, shape):
    """Only the C++ program has to start, and to read a file."""
    program = request.config.getoption("--pick") or pytest.skip("needs --pick PROGRAM")
    x, k, groups, _ = SHAPES[shape]()
    if groups is not None or x.dtype != np.float32:
        pytest.skip("the example reads float32 rows without labels")
    x.tofile(tmp_path / "rows")
    ours = running(program, tmp_path / "rows", x.shape[1], k)
    race({"pycrust": ours, "peer": lambda: numpy_greedy(x, k)}, rounds=2)

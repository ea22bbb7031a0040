"""What a stream, or four ranks, lose against one call of `select`; and the stream's speed."""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import realdata
import torch
from labelled import cifar10, flip
from sklearn.cluster import MiniBatchKMeans
from sklearn.metrics import pairwise_distances_argmin_min as nearest

import pycrust

sys.path.append(str(Path(__file__).parents[1] / "tests/distributed"))
from threaded_ranks import Ranks

N, K, BATCH = 60_000, 500, 1000
ORDERS = ["mixed", "sorted"]


def fashion(d):
    return realdata.fashion_rows(N, d), realdata.fashion_mnist()["y_train"]


def ordered(labels, order):
    return np.argsort(labels, kind="stable") if order == "sorted" else np.arange(len(labels))


def distances(x, picked):
    return torch.cdist(torch.as_tensor(x), torch.as_tensor(picked)).amin(1).numpy()


def cost(x, picks):
    return distances(x, x[picks]).mean()


def cost_by_class(x, picks, given, true):
    """The mean distance from a rightly labelled row to the nearest pick with its label."""
    right = [(given == label) & (true == label) for label in np.unique(true)]
    found = [distances(x[rows], x[picks[given[picks] == true[rows][0]]]) for rows in right]
    return np.concatenate(found).mean()


def streamed(x, k, labels=None, batch=BATCH):
    stream = pycrust.StreamSelector(k)
    for at in range(0, len(x), batch):
        stream.add(x[at : at + batch], None if labels is None else labels[at : at + batch])
    return stream.result()


def over_ranks(x, k, labels=None):
    return Ranks(4).select(x, k, labels=labels)


def compare(report, x, k, classes):
    batch = cost(x, pycrust.select(x, k).indices)
    for selector, order in product([streamed, over_ranks], ORDERS):
        rows = ordered(classes, order)
        found = selector(x[rows], k)
        true_cost = cost(x, rows[found.indices])
        report(
            f"{selector.__name__}, {order}: {true_cost / batch - 1:+.2%}, "
            f"reported {found.cost / true_cost - 1:+.1%}"
        )


def compare_robust(report, x, k, given, true):
    picks = pycrust.select(x, k, labels=given).indices
    batch, purity = cost_by_class(x, picks, given, true), (given == true)[picks].mean()
    for selector, order in product([streamed, over_ranks], ORDERS):
        rows = ordered(given, order)
        picks = rows[selector(x[rows], k, given[rows]).indices]
        report(
            f"{selector.__name__}, {order}: {cost_by_class(x, picks, given, true) / batch - 1:+.2%}"
            f", purity {(given == true)[picks].mean():.3f} against {purity:.3f}"
        )


@pytest.mark.parametrize("d", [64, 784])
def test_cost(report, d):
    x, true = fashion(d)
    compare(report, x, K, true)


@pytest.mark.parametrize("rate", [0, 0.4])
def test_cost_with_labels(report, rate):
    x, true = fashion(64)
    compare_robust(report, x, K, flip(true, "symmetric", rate, np.random.default_rng(1)), true)


def test_cost_on_embeddings(report, data_dir):
    data = cifar10(data_dir)
    compare(report, data.x, 200, data.y)
    compare_robust(report, data.x, 200, data.crowd["crowd 41%"], data.y)


def test_speed_beside_minibatch_kmeans(race, report):
    """K-means gives centres, not rows, so it gets a second pass to snap them."""
    x = fashion(64)[0]

    def kmeans():
        model = MiniBatchKMeans(K, random_state=0, compute_labels=False)
        for at in range(0, N, BATCH):
            model.partial_fit(x[at : at + BATCH])
        return nearest(model.cluster_centers_, x)[0]

    runners = {
        "pycrust": lambda: streamed(x, K).indices,
        "MiniBatchKMeans": kmeans,
        "row by row": lambda: streamed(x, K, batch=1).indices,
    }
    times = race(runners, rounds=1)
    report("cost " + ", ".join(f"{who} {cost(x, picks):.4f}" for who, (_, picks) in times.items()))


def test_speed_beside_apricot(race, report):
    """Its sieve is the one peer that picks rows in one pass; the full stream takes it too long."""
    apricot = pytest.importorskip("apricot")
    x, k = fashion(64)[0][:5000], 100

    def sieve():
        model = apricot.FacilityLocationSelection(k, metric="euclidean", random_state=0)
        for at in range(0, len(x), BATCH):
            model.partial_fit(x[at : at + BATCH].astype(np.float64))
        return model.ranking

    times = race({"pycrust": lambda: streamed(x, k).indices, "apricot": sieve}, rounds=1)
    report(
        ", ".join(f"{who} cost {cost(x, p):.4f}, {len(p)} picks" for who, (_, p) in times.items())
    )

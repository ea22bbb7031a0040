"""`select` beside other ways to pick, for a linear and a nearest-neighbour head.

    python benchmarks/one_shot.py --data DIR

Every rival but "random" picks among the rows that pycrust trusts, and then by trust, so only the
way of picking differs. A cell has two test accuracies: that of logistic regression on 256
principal components, and that of the nearest pick's label.
"""

import argparse
import warnings
from pathlib import Path

import labelled
import numpy as np
from accuracy import print_head, print_row
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import euclidean_distances

import pycrust
from pycrust.selection.run import Run
from pycrust.selection.trust import assess, gather

SETS = {"CIFAR-10": "*", "Fashion-MNIST": "*", "CIFAR-100": "", "Banking77": "", "MNIST": ""}
LABELS = ("clean", "uniform 40%", "crowd 41%")
SHARES = (0.02, 0.1, 0.3, 0.7)
TEST_ROWS = 5000


def medoids(squares, rng):
    return pycrust.select(np.sqrt(squares), 1.0, metric="precomputed").indices


def herding(squares, rng):
    """Each pick brings the picks' mean nearest to that of the class (Welling 2009)."""
    to_all, to_picks, order = squares.mean(1), np.zeros(len(squares)), []
    for count in range(1, len(squares) + 1):
        order.append((to_all - to_picks / count).argmin())
        to_picks += squares[order[-1]]
        to_picks[order[-1]] = -np.inf
    return order


def k_centre(squares, rng):
    """The most central row, and then always the farthest from all picks (Gonzalez 1985)."""
    order, apart = [squares.sum(1).argmin()], np.full(len(squares), np.inf)
    while len(order) < len(squares):
        apart = np.minimum(apart, squares[order[-1]])
        apart[order[-1]] = -1
        order.append(apart.argmax())
    return order


RIVALS = {
    "k-medoids": medoids,
    "herding": herding,
    "k-centre": k_centre,
    "random, trusted": lambda squares, rng: rng.permutation(len(squares)),
}
METHODS = ["select", *RIVALS, "random"]


def orders(x, y, rng):
    """For each rival, each class's rows in the order that it picks them."""
    run, found = Run.of(), {name: [] for name in METHODS[1:]}
    verdict = assess(gather(x, y, "euclidean", None, run), None, run)
    for label in range(y.max() + 1):
        members = np.flatnonzero(y == label)
        trusted, rest = members[verdict.trusted[members]], members[~verdict.trusted[members]]
        rest = rest[np.argsort(-verdict.trust[rest], kind="stable")]
        squares = euclidean_distances(x[trusted], squared=True)
        for name, rival in RIVALS.items():
            found[name].append(np.r_[trusted[rival(squares, rng)], rest])
        found["random"].append(rng.permutation(members))
    return found


def heads(data):
    """A function of the picks and their labels, which gives both heads' accuracies."""
    x_test, y_test = data.x_test[:TEST_ROWS], data.y_test[:TEST_ROWS]
    pca = PCA(256, svd_solver="covariance_eigh").fit(data.x)
    reduced, reduced_test = pca.transform(data.x), pca.transform(x_test)
    apart = np.square(data.x).sum(1) / 2 - x_test @ data.x.T  # in the order of the distances

    def accuracies(picks, labels):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = LogisticRegression(alpha=0.1, max_iter=300).fit(reduced[picks], labels)
        nearest = labels[apart.take(picks, axis=1).argmin(1)]
        return model.score(reduced_test, y_test), np.mean(nearest == y_test)

    return accuracies


def cases(folder):
    """The data set, the labels, the share kept, and each method's accuracies."""
    for name, mark in SETS.items():
        data = labelled.FEATURES[name](folder)
        accuracies, labellings = heads(data), labelled.labellings(data, seed=0)
        for kind in filter(labellings.__contains__, LABELS):
            y = labellings[kind]
            rivals = orders(data.x, y, np.random.default_rng(1))
            for share in SHARES:
                picks = [pycrust.select(data.x, share, labels=y).indices]
                counts = np.bincount(y[picks[0]])
                for order in rivals.values():
                    picks.append(
                        np.concatenate([r[:k] for r, k in zip(order, counts, strict=True)])
                    )
                yield name + mark, kind, share, [accuracies(p, y[p]) for p in picks]


def cells(scores):
    return [f"{linear:.3f} / {nearest:.3f}" for linear, nearest in scores]


def rows(folder):
    print_head("Data", "Labels", "Kept", *METHODS)
    scores = {}
    for name, kind, share, found in cases(folder):
        print_row(name, kind, f"{share:.0%}", *cells(found))
        for key in ("Tuned on" if "*" in name else "Others"), f"{share:.0%} kept":
            scores.setdefault(key, []).append(found)
    print_head("Mean", *METHODS)
    for key in [*(f"{share:.0%} kept" for share in SHARES), "Tuned on", "Others"]:
        print_row(key, *cells(np.mean(scores[key], axis=0)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="folder of the .npz files")
    rows(parser.parse_args().data)

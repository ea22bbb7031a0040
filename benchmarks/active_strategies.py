"""The default query strategy beside random picks, entropy and medoids, as a Markdown table.

    python benchmarks/active_strategies.py --data DIR [frozen] [scratch]

On one core, "frozen" takes about a minute and "scratch" about ten. The default was tuned on
validation rows of the training sets of CIFAR-100, MNIST (frozen) and Fashion-MNIST (from scratch).
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import realdata
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from torch import nn

from pycrust import attacks
from pycrust.active import Learner, query
from pycrust.active.querying import DEFAULT
from pycrust.experiments.active import roal_network

STRATEGIES = ("random", "entropy", "medoids", DEFAULT)
POOL = 10_000
FROZEN_SEEDS, SCRATCH_SEED = range(10, 15), 1  # none was used in tuning
# The file, the labels in a batch, and the numbers of batches after which the head is scored.
FROZEN = {
    "CIFAR-10": ("cifar10", 40, (2, 4, 16)),
    "Banking77": ("banking77", 80, (2, 4, 8)),
    "CIFAR-100 (tuned on)": ("cifar100", 100, (2, 4, 8)),
}
# The attack's budget, and the rounds of 200 labels after the first 400.
SCRATCH = {"Fashion-MNIST (tuned on)": ("fashion", 0.1, 10), "MNIST": ("mnist", 0.1, 3)}


def features(folder, name):
    """The pool and the test set, as 256 principal components of unit length, with their labels."""
    data = realdata.shared(folder, f"{name}_features")
    labels = data if "y_train" in data else realdata.shared(folder, name)
    pool = np.random.default_rng(0).permutation(len(data["h_train"]))[:POOL]
    h, h_test = data["h_train"][pool].astype(np.float32), data["h_test"].astype(np.float32)
    axes = PCA(256, svd_solver="covariance_eigh").fit(h)
    h, h_test = (torch.from_numpy(normalize(axes.transform(rows))) for rows in (h, h_test))
    return h, labels["y_train"][pool], h_test, labels["y_test"]


def fitted_head(h, y, classes):
    """Logistic regression as a layer, which never predicts a class that has no label yet."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")  # at one label a class
        fit = LogisticRegression(alpha=0.1).fit(h.numpy(), y)
    head = nn.Linear(h.shape[1], classes).requires_grad_(False)
    head.weight.zero_()[fit.classes_] = torch.tensor(fit.coef_).float()
    head.bias.fill_(-30)[fit.classes_] = torch.tensor(fit.intercept_).float()
    return head


def accuracy(model, x, y):
    with torch.no_grad():
        return np.mean(torch.cat([model(part).argmax(1) for part in x.split(250)]).numpy() == y)


def head_accuracies(data, strategy, k, batches, seed):
    """The test accuracy after each of `batches` batches of k labels. The first is random."""
    h, y, h_test, y_test = data
    labelled, scores = np.random.default_rng(seed).permutation(len(h))[:k], []
    while True:
        head = fitted_head(h[labelled], y[labelled], y.max() + 1)
        scores.append(accuracy(head, h_test, y_test))
        if len(scores) == batches:
            return scores
        labelled = np.r_[labelled, query(head, h, k, strategy, labelled, seed=seed)]


def frozen(folder):
    for title, (name, k, scored) in FROZEN.items():
        data = features(folder, name)
        curves = [
            np.mean([head_accuracies(data, one, k, max(scored), s) for s in FROZEN_SEEDS], 0)
            for one in STRATEGIES
        ]
        for batches in scored:
            yield f"{title}, linear head", batches * k, [curve[batches - 1] for curve in curves]


def robust_accuracies(data, strategy, eps, rounds, seed):
    """Under the `robust` recipe: on the whole test set, and on 1,000 of it under APGD."""
    x, x_test = (torch.tensor(v[:, None]) / 255 for v in (data["x_train"][:POOL], data["x_test"]))
    torch.manual_seed(seed)
    learner = Learner(roal_network(x.shape[1:], 10, 8), x, "robust", strategy, eps, seed)
    for k in [400] + rounds * [200]:
        asked = learner.ask(k)
        learner.tell(asked, data["y_train"][asked])
        learner.train()
    model, y_test = learner.model, data["y_test"]
    report = attacks.evaluate(model, x_test[:1000], y_test[:1000], ["apgd"], eps=eps, steps=20)
    return accuracy(model, x_test, y_test), report.worst_case


def scratch(folder):
    for title, (name, eps, rounds) in SCRATCH.items():
        data = realdata.fashion_mnist() if name == "fashion" else realdata.shared(folder, name)
        runs = [robust_accuracies(data, one, eps, rounds, SCRATCH_SEED) for one in STRATEGIES]
        for score, values in zip(("clean", "under APGD"), zip(*runs, strict=True), strict=True):
            yield f"{title}, from scratch, {score}", 400 + 200 * rounds, values


PARTS = {"frozen": frozen, "scratch": scratch}


def rows(folder, parts=tuple(PARTS)):
    """Print the table. `folder` holds the three files of features, cifar10.npz and mnist.npz."""
    print("| Data and model | Labels |", " | ".join(f"`{name}`" for name in STRATEGIES), "|")
    print("|---" * (2 + len(STRATEGIES)) + "|")
    for part in parts:
        for title, labels, values in PARTS[part](folder):
            cells = " | ".join(f"{value:.3f}" for value in values)
            print(f"| {title} | {labels:,} | {cells} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(PARTS), help="by default, both")
    parser.add_argument("--data", type=Path, required=True)
    options = parser.parse_args()
    rows(options.data, options.parts or PARTS)

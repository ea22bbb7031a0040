"""EWC's default strength beside fixed ones, on networks and data that it was not tuned on.

Each figure is the mean test accuracy over three tasks, after the last. Every strength gets the same
first task, batches and steps. The best fixed one is chosen on validation data.
"""

import argparse
from copy import deepcopy
from functools import partial
from itertools import pairwise

import numpy as np
import realdata
import torch
from torch import nn
from torch.nn import functional

import pycrust

FIXED = (1, 10, 100, 1e3, 1e4, 1e5)
SEEDS, TASKS, STEPS, VALIDATION = 2, 3, (150, 400), 500


def splits(data, key, count, prepare):
    """(x, y) for training, validation and testing."""
    order = np.random.default_rng(0).permutation(len(data["y_train"]))
    parts = [("train", order[:count]), ("train", order[-VALIDATION:]), ("test", slice(3080))]
    return [
        (prepare(torch.tensor(data[f"{key}_{s}"][at]).float()), torch.tensor(data[f"y_{s}"][at]))
        for s, at in parts
    ]


def permuted(parts, _):
    order = torch.randperm(parts[0][0][0].numel())
    return [(x.flatten(1)[:, order], y) for x, y in parts]


def rotated(parts, task):
    return [(x.rot90(task, (2, 3)).contiguous(), y) for x, y in parts]


def mlp(*widths):
    layers = [layer for width in widths for layer in (nn.LazyLinear(width), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def cnn():
    layers = [nn.Conv2d(1, 8, 4, 2), nn.GroupNorm(2, 8), nn.ReLU(), nn.Conv2d(8, 16, 3), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), mlp(64, 10))


def fit(model, task, optimiser, steps, ewc):
    (x, y), optimiser = task[0], optimiser(model.parameters(), fused=True)
    for batch in torch.randint(len(x), (steps, 32), generator=torch.Generator().manual_seed(0)):
        optimiser.zero_grad()
        (functional.cross_entropy(model(x[batch]), y[batch]) + ewc.penalty()).backward()
        optimiser.step()


def continued(model, tasks, optimiser, steps, strength):
    """Validation and test accuracy once a copy of `model` has learned the later tasks."""
    model = deepcopy(model)
    ewc = pycrust.EWC(model, strength)
    for old, new in pairwise(tasks):
        if strength != 0 and model(old[0][0]).abs().max() < 1e6:  # or it has diverged
            ewc.consolidate(old[0])
        fit(model, new, optimiser, steps, ewc)
    hits = [[(model(x).argmax(1) == y).float().mean() for x, y in task[1:]] for task in tasks]
    return np.mean(hits, 0)


def row(name, parts, change, network, optimiser, steps):
    runs = {strength: [] for strength in (0, 0.5, None, *FIXED)}
    for seed in range(SEEDS):
        torch.manual_seed(seed)
        tasks, model = [change(parts, task) for task in range(TASKS)], network()
        model(tasks[0][0][0][:2])
        fit(model, tasks[0], optimiser, steps, pycrust.EWC(model))
        for strength, scores in runs.items():
            scores.append(continued(model, tasks, optimiser, steps, strength))
    means = {strength: np.mean(scores, 0) for strength, scores in runs.items()}
    best = max(FIXED, key=lambda strength: means[strength][0])
    figures = " | ".join(f"{means[strength][1]:.3f}" for strength in (0, 0.5, 100, None, best))
    print(f"| {name} | {steps} | {figures} | {best:,.0f} |", flush=True)


def rows(folder):
    def shrunk(factor):
        return lambda x: functional.avg_pool2d(x[:, None] / 255, factor)

    def standard(x):
        return functional.layer_norm(x[:, :256], (256,))

    fashion = splits(realdata.fashion_mnist(), "x", 2000, shrunk(2))
    mstar = splits(realdata.shared(folder, "mstar"), "x", 1000, shrunk(6))
    cifar = realdata.shared(folder, "cifar10") | realdata.shared(folder, "cifar10_features")
    few = splits(cifar, "h", 300, standard)
    banking = splits(realdata.shared(folder, "banking77_features"), "h", 3000, standard)
    adam = partial(torch.optim.Adam, lr=3e-3)
    sgd = partial(torch.optim.SGD, lr=0.05, momentum=0.9)
    print("| Tasks, network | Steps | No penalty | 0.5 | 100 | Default | Best fixed | Its λ |")
    print("|---" * 8 + "|")
    for problem in [
        ("Permuted Fashion-MNIST, MLP", fashion, permuted, partial(mlp, 128, 64, 10), adam),
        ("Rotated Fashion-MNIST, CNN, SGD", fashion, rotated, cnn, sgd),
        ("Rotated MSTAR, CNN", mstar, rotated, cnn, adam),
        ("Permuted CIFAR-10 features, 300 rows, MLP", few, permuted, partial(mlp, 128, 10), adam),
        ("Permuted Banking77 features, linear, SGD", banking, permuted, partial(mlp, 77), sgd),
    ]:
        for steps in STEPS:
            row(*problem, steps)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="the folder of the .npz files")
    rows(parser.parse_args().data)

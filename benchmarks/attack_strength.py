"""`attacks.evaluate` beside torchattacks' APGD and targeted APGD, on models it was not tuned on.

Needs `pip install --no-deps torchattacks`. The peer takes 100 steps a run and nine targets, and
its targeted attack gets only the samples that its first has left. Times are CPU seconds.
"""

import argparse
import time

import numpy as np
import realdata
import torch
from torch import nn
from torch.nn import functional

import pycrust
from pycrust import attacks
from pycrust.experiments.active import roal_network

TESTED, UPDATES = 200, 600


def images(data, shrink=1):
    """(x, y) for training and for testing, with x as (n, c, h, w) in [0, 1]."""
    for split, count in [("train", 10_000), ("test", TESTED)]:
        rows = np.random.default_rng(0).permutation(len(data[f"y_{split}"]))[:count]
        x = torch.tensor(data[f"x_{split}"][rows]) / 255
        x = x[:, None] if x.ndim == 3 else x.permute(0, 3, 1, 2)
        yield functional.avg_pool2d(x, shrink).contiguous(), torch.tensor(data[f"y_{split}"][rows])


def cnn(channels):
    layers = [nn.Conv2d(channels, 8, 4, 2), nn.BatchNorm2d(8), nn.ReLU()]
    layers += [nn.Conv2d(8, 16, 3, 2), nn.ReLU(), nn.Flatten()]
    return nn.Sequential(*layers, nn.LazyLinear(64), nn.ReLU(), nn.Linear(64, 10))


def mlp(_):
    layers = [nn.Flatten(), nn.LazyLinear(128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(64, 10))


def trained(network, x, y, eps, steps):
    """On batches that PGD has taken `steps` steps on, with a budget that grows to `eps`."""
    torch.manual_seed(0)
    model, generator = network(x.shape[1]), torch.Generator().manual_seed(0)
    model(x[:2])
    optimiser = torch.optim.Adam(model.parameters(), 2e-3, fused=True)
    for update, rows in enumerate(torch.randint(len(x), (UPDATES, 32))):
        batch, budget = x[rows], eps * min(1, 3 * update / UPDATES)
        if steps:
            batch = attacks.pgd(model, batch, y[rows], budget, steps=steps, seed=generator)
        optimiser.zero_grad()
        functional.cross_entropy(model(batch), y[rows]).backward()
        optimiser.step()
    return model.eval()


def by_the_robust_recipe(x, y, eps):
    torch.manual_seed(0)
    learner = pycrust.active.Learner(roal_network(x.shape[1:], 10, 8), x, "robust", "entropy", eps)
    for count in [400] + 10 * [200]:
        asked = learner.ask(count)
        learner.tell(asked, y[asked])
        learner.train()
    return learner.model.eval()


def by_torchattacks(model, x, y, eps):
    """The accuracy under APGD, and under targeted APGD as well."""
    import torchattacks

    for kind in (torchattacks.APGD, torchattacks.APGDT):
        if len(x):
            right = model(kind(model, eps=eps, steps=100)(x, y)).argmax(1) == y
            x, y = x[right], y[right]
        yield len(x) / TESTED


def compare(name, model, x, y, eps):
    """Prints a row. `eps_l2` is 0, so that both sides have the same threat to measure."""
    model.requires_grad_(False)
    start = time.process_time()
    report = attacks.evaluate(model, x, y, eps=eps, eps_l2=0)
    between = time.process_time()
    theirs = list(by_torchattacks(model, x, y, eps))
    times = f"{between - start:.1f} s | {time.process_time() - between:.1f} s"
    five = np.all([report.survived[attack] for attack in attacks.ROAL_ATTACKS], 0).mean()
    figures = " | ".join(f"{v:.3f}" for v in (report.clean, five, report.worst_case, *theirs))
    print(f"| {name} | {eps:.3g} | {figures} | {times} |", flush=True)


def header():
    print(
        "| Model | `eps` | Clean | The five | `worst_case` | APGD | APGD and targeted "
        "| pycrust | torchattacks |\n" + "|---" * 9 + "|"
    )


def rows(folder):
    fashion = list(images(realdata.fashion_mnist()))
    cifar = list(images(realdata.shared(folder, "cifar10"), 2))
    mstar = list(images(realdata.shared(folder, "mstar"), 4))
    header()
    for name, (train, test), network, eps, steps in [
        ("Fashion-MNIST, CNN, plain", fashion, cnn, 8 / 255, 0),
        ("Fashion-MNIST, CNN, PGD", fashion, cnn, 0.1, 3),
        ("Fashion-MNIST, MLP, one step", fashion, mlp, 0.15, 1),
        ("CIFAR-10, CNN, plain", cifar, cnn, 2 / 255, 0),
        ("CIFAR-10, CNN, PGD", cifar, cnn, 8 / 255, 3),
        ("MSTAR, CNN, plain", mstar, cnn, 2 / 255, 0),
    ]:
        compare(name, trained(network, *train, eps, steps), *test, eps)


def recipe_row(folder):
    """A model on which ten steps go far wrong. It takes minutes to train."""
    train, test = images(realdata.shared(folder, "mnist"))
    model = by_the_robust_recipe(*train, 0.3)
    header()
    for eps in (0.3, 0.34):
        compare("MNIST, the `robust` recipe at 0.3", model, *test, eps)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="the folder of the .npz files")
    parser.add_argument("--recipe", action="store_true", help=recipe_row.__doc__)
    options = parser.parse_args()
    (recipe_row if options.recipe else rows)(options.data)

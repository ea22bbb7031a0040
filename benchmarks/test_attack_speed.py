"""The attacks beside torchattacks (pip install --no-deps torchattacks), on trained models.

The peer gets the same model, budget, steps and step size, at the fastest of a few batch sizes.
"""

import time
from functools import cache

import pytest
import realdata
import timm
import torch
from torch import nn

from pycrust import attacks

torchattacks = pytest.importorskip("torchattacks")

EPS, STEPS = 8 / 255, 10
EVALUATED, CRAFTED = 256, {"cnn": 256, "mobilenet": 48}


def small_cnn():
    """The RoAL paper's network at half its width, as plain PyTorch."""
    layers = []
    for before, width in [(1, 16), (16, 32)]:
        layers += [nn.Conv2d(before, width, 3, padding=1), nn.ReLU()]
        layers += [nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(1568, 64), nn.ReLU(), nn.Linear(64, 10))


def mobilenet():
    return timm.create_model("mobilenetv3_small_100", num_classes=10, in_chans=1)


def fashion(split, count):
    data = realdata.fashion_mnist()
    x, y = data[f"x_{split}"][:count, None], data[f"y_{split}"][:count]
    return torch.tensor(x).div(255).contiguous(), torch.tensor(y)


@cache
def trained(network, folder):
    """After one ordinary epoch on 12,800 images. The weights are kept in pytest's cache."""
    torch.manual_seed(0)
    model, path = {"cnn": small_cnn, "mobilenet": mobilenet}[network](), folder / f"{network}.pt"
    if not path.exists():
        optimiser = torch.optim.Adam(model.parameters(), 2e-3)
        for x, y in zip(*(part.split(64) for part in fashion("train", 12_800)), strict=True):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimiser.step()
        torch.save(model.state_dict(), path)
    model.load_state_dict(torch.load(path, weights_only=True))
    return model.eval()


def peer(name, model, eps):
    linf = {"eps": eps, "steps": STEPS}
    stepped = {**linf, "alpha": 2.5 * eps / STEPS}
    return {
        "fgsm": lambda: torchattacks.FGSM(model, eps),
        "pgd": lambda: torchattacks.PGD(model, **stepped),
        "pgd_l2": lambda: torchattacks.PGDL2(model, 1.0, 2.5 / STEPS, STEPS),
        "jitter": lambda: torchattacks.Jitter(model, **stepped),
        "fab": lambda: torchattacks.FAB(model, **linf),
        "vni_fgsm": lambda: torchattacks.VNIFGSM(model, **stepped),
        "apgd": lambda: torchattacks.APGD(model, **linf),
    }[name]()


def by_peer(name, model, x, y, size, eps=EPS):
    attack = peer(name, model, eps)
    return torch.cat([attack(*batch) for batch in zip(x.split(size), y.split(size), strict=True)])


@cache
def best_batch_size(model, count):
    def seconds(size):
        start = time.perf_counter()
        by_peer("fgsm", model, *fashion("test", count), size)
        return time.perf_counter() - start

    return min(
        {min(s, count) for s in (32, 64, 128, 256)},
        key=lambda size: min(seconds(size) for _ in range(3)),
    )


@pytest.fixture(params=list(CRAFTED))
def network(request):
    return request.param


@pytest.fixture
def case(request, network):
    model = trained(network, request.config.cache.mkdir("attacked"))
    return lambda count: (model, *fashion("test", count), best_batch_size(model, count))


@torch.no_grad()
def accuracy(model, x, y):
    return (model(x).argmax(1) == y).float().mean().item()


@pytest.mark.parametrize("eps", [EPS, 0.1], ids=["8/255", "0.1"])
def test_evaluate(race, report, case, eps):
    model, x, y, size = case(EVALUATED)

    def by_torchattacks():
        names = attacks.ROAL_ATTACKS
        return {name: accuracy(model, by_peer(name, model, x, y, size, eps), y) for name in names}

    runners = {
        "pycrust": lambda: attacks.evaluate(model, x, y, attacks.ROAL_ATTACKS, eps=eps),
        "torchattacks": by_torchattacks,
    }
    (_, ours), (_, theirs) = race(runners, rounds=1, warm=False).values()
    pairs = (f"{name} {ours.robust[name]:.3f} / {theirs[name]:.3f}" for name in theirs)
    report(f"clean {ours.clean:.3f}; ours / theirs: {', '.join(pairs)}")
    assert all(ours.robust[name] <= theirs[name] + 0.01 for name in theirs)


@pytest.mark.parametrize("name", ["fgsm", *attacks.ROAL_ATTACKS, "apgd"])
def test_crafting(race, report, case, network, name):
    model, x, y, size = case(CRAFTED[network])
    runners = {
        "pycrust": lambda: getattr(attacks, name)(model, x, y),
        "torchattacks": lambda: by_peer(name, model, x, y, size),
    }
    rounds = {"fgsm": 5, "fab": 1, "vni_fgsm": 1}.get(name, 2)
    (_, ours), (_, theirs) = race(runners, rounds=rounds, warm=False).values()
    report(f"accuracy {accuracy(model, ours, y):.3f} / {accuracy(model, theirs, y):.3f}")
    assert ours.shape == theirs.shape

"""`pgd` and the entropy query on a tiny MLP, where the work around the model shows most.

The bare loops check nothing, restore nothing and take all samples as one batch.
"""

import pytest
import torch
from torch import nn

from pycrust.active import query
from pycrust.attacks import pgd

EPS, STEPS = 8 / 255, 10


@pytest.fixture(params=[(50, 32), (5000, 64), (50_000, 32), (2000, 784)], ids=str)
def case(request):
    n, d = request.param
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(d, 64), nn.ReLU(), nn.Linear(64, 10)).eval()
    return model, torch.rand(n, d), torch.randint(10, (n,))


def test_pgd(race, case):
    model, x, y = case

    def bare():
        low, high = (x - EPS).clamp(0, 1), (x + EPS).clamp(0, 1)
        point = (x + torch.empty_like(x).uniform_(-EPS, EPS)).clamp(0, 1)
        for _ in range(STEPS):
            loss = nn.functional.cross_entropy(model(point.requires_grad_()), y)
            step = torch.autograd.grad(loss, point)[0].sign()
            point = point.detach().add(step, alpha=2.5 * EPS / STEPS).clamp(low, high)
        return point

    times = race({"pycrust": lambda: pgd(model, x, y), "bare": bare}, rounds=5)
    ours, theirs = (nn.functional.cross_entropy(model(p), y).item() for _, p in times.values())
    assert ours == pytest.approx(theirs, rel=0.01)


def test_entropy(race, case):
    model, x, _ = case
    k = len(x) // 10

    @torch.no_grad()
    def bare():
        logs = model(x).log_softmax(1)
        return (-(logs.exp() * logs).sum(1)).topk(k).indices

    times = race({"pycrust": lambda: query(model, x, k, "entropy"), "bare": bare}, rounds=9)
    ours, theirs = (set(picks.tolist()) for _, picks in times.values())
    assert len(ours & theirs) >= 0.99 * k

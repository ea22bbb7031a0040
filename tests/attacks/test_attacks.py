import copy
import math
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog
from torch import nn
from torch.nn import functional

from pycrust import attacks
from pycrust.attacks.boundary import onto_plane
from pycrust.attacks.inputs import Bounds
from pycrust.attacks.momentum import checkpoints

every_attack = pytest.mark.parametrize("name", attacks.ATTACKS)


def network(classes=4):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.Tanh(), nn.Dropout(0.3), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(96, classes)).eval()


def samples(model, n=24, shape=(3, 6, 6)):
    """Inputs that touch both bounds, labelled as the model sees them."""
    x = torch.rand(n, *shape, generator=torch.Generator().manual_seed(1))
    x = (1.4 * x - 0.2).clamp(0, 1)
    return x, model(x).argmax(1)


def size(name, change):
    return change.double().flatten(1).norm(2 if name == "pgd_l2" else math.inf, 1)


def attack(name, *args, **options):
    return getattr(attacks, name)(*args, **options)


class Wrapped(nn.Module):
    def __init__(self, inner, function):
        super().__init__()
        self.inner, self.function = inner, function

    def forward(self, x):
        return self.function(self.inner, x)


@given(
    name=st.sampled_from(attacks.ATTACKS),
    eps=st.sampled_from([0, 1e-9, 0.01, 0.3, 5]),
    classes=st.sampled_from([2, 3, 14]),
    n=st.sampled_from([1, 11]),
    dtype=st.sampled_from([torch.float32, torch.float64, torch.float16, torch.bfloat16]),
    scale=st.sampled_from([1, 255]),
    stop_early=st.booleans(),
)
def test_results_stay_inside_budget_and_bounds(name, eps, classes, n, dtype, scale, stop_early):
    model = network(classes)
    x, y = samples(model, n)
    x = (x * scale).to(dtype)
    given_x, options = x.clone(), {} if name == "fgsm" else {"steps": 3}
    out = attack(
        name, model, x, y, eps, bounds=(0, scale), stop_early=stop_early, batch_size=4, **options
    )
    assert (out.shape, out.dtype, out.requires_grad) == (x.shape, dtype, False)
    assert size(name, out.double() - x.double()).max() <= eps
    assert 0 <= out.min() <= out.max() <= scale
    assert x.equal(given_x)


@every_attack
def test_a_linear_model_falls_exactly_where_algebra_says(name):
    torch.manual_seed(0)
    model, x = nn.Linear(20, 2), torch.randn(200, 20)
    y, w = model(x).argmax(1), (model.weight[0] - model.weight[1]).detach()
    distance = model(x).diff().abs()[:, 0].detach() / w.norm(2 if name == "pgd_l2" else 1)
    eps = distance.median().item()
    report = attacks.evaluate(model, x, y, name, eps=eps, eps_l2=eps, bounds=(-np.inf, np.inf))
    fooled = model(attack(name, model, x, y, eps, bounds=(-np.inf, np.inf))).argmax(1) != y
    for verdict in (fooled, torch.tensor(~report.survived[name])):
        assert not verdict[distance > 1.001 * eps].any()
        # Jitter divides the logits by the largest, which leaves little of two.
        assert verdict[distance < 0.9 * eps].float().mean() >= (0.5 if name == "jitter" else 1)


def cross_entropy_gradient(model, x, y):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(functional.cross_entropy(model(x), y, reduction="sum"), x)[0]


def test_fgsm_is_the_signed_gradient():
    model = network().double()
    x, y = samples(network())
    expected = x + 0.03 * cross_entropy_gradient(model, x.double(), y).sign()
    torch.testing.assert_close(attacks.fgsm(network(), x, y, 0.03), expected.clamp(0, 1).float())


def test_vni_fgsm_follows_the_published_recurrence():
    model = network().double()
    x, y = samples(network())
    x, eps, stride, noise = x.double(), 0.1, 0.05, torch.Generator().manual_seed(0)
    point, momentum, variance = x, 0, 0
    for _ in range(5):
        gradient = cross_entropy_gradient(model, point + stride * momentum, y)
        tuned = gradient + variance
        momentum = momentum + tuned / tuned.abs().mean((1, 2, 3), keepdim=True)
        around = [point + x.clone().uniform_(-0.15, 0.15, generator=noise) for _ in range(5)]
        variance = sum(cross_entropy_gradient(model, p, y) for p in around) / 5 - gradient
        point = (point + stride * momentum.sign()).clamp(x - eps, x + eps).clamp(0, 1)
    torch.testing.assert_close(attacks.vni_fgsm(model, x, y, eps, steps=5), point)


def test_apgd_reviews_at_the_published_steps():
    assert list(checkpoints(100)) == [0, 22, 41, 57, 70, 80, 87, 93, 99]


def test_apgd_finds_a_peak_inside_the_ball_that_fixed_steps_overshoot():
    def bowl(_, x):
        return functional.pad((x - 0.53).square().sum(1, keepdim=True) + 1, (0, 1))

    x, y = torch.full((3, 5), 0.5), torch.zeros(3, dtype=torch.int64)
    out = attacks.apgd(Wrapped(nn.Identity(), bowl), x, y, 0.2, steps=100)
    assert (out - 0.53).abs().max() < 0.005


@given(seed=st.integers(0, 10_000), height=st.floats(-3, 3))
def test_the_projection_equals_a_linear_programme(seed, height):
    rng = np.random.default_rng(seed)
    point, normal = rng.random(8).round(1), rng.standard_normal(8).round(1)
    limits = Bounds(torch.zeros(8), torch.ones(8))
    rows = (torch.tensor(np.atleast_2d(a)) for a in (point, normal, height))
    move = onto_plane(*rows, limits)[0].numpy()
    best = linprog(
        [0] * 8 + [1],
        np.c_[np.r_[np.eye(8), -np.eye(8)], -np.ones(16)],
        np.zeros(16),
        [[*normal, 0]],
        [-height],
        [*zip(-point, 1 - point, strict=True), (0, None)],
    )
    if best.success:
        assert (np.abs(move).max(), normal @ move) == pytest.approx((best.fun, -height), abs=3e-3)
    else:
        corner = normal * height < 0
        np.testing.assert_allclose((point + move)[normal != 0], corner[normal != 0], atol=1e-9)


def test_fab_finds_the_nearest_of_many_boundaries():
    torch.manual_seed(0)
    model, x = nn.Linear(30, 10), torch.randn(50, 30)
    with torch.no_grad():
        model.weight *= torch.rand(10, 1) + 0.2
        y = model(x).argmax(1)
        leads = model(x).amax(1, keepdim=True) - model(x)
        nearest = (leads / torch.cdist(model.weight[y], model.weight, 1)).nan_to_num(9).amin(1)
    found = size("fab", attacks.fab(model, x, y, 9, bounds=(-99, 99)) - x) / nearest
    assert 0.999 < found.min() <= found.max() < 1.06


def test_the_default_finds_a_steep_rival_that_likelier_ones_hide():
    """Class 3 is the least likely and the only one in reach; the others pull the opposite way."""
    model = nn.Linear(2, 4)
    model.weight.data = torch.tensor([[0.0, 0], [-1, -1], [-1, -1], [500, 500]])
    model.bias.data = torch.tensor([0.0, -1, -2, -98])
    x, y, free = torch.zeros(20, 2), torch.zeros(20).long(), {"bounds": (-1, 1), "eps": 0.1}
    assert attacks.evaluate(model, x, y, ["apgd"], steps=100, **free).worst_case > 0.7
    assert attacks.evaluate(model, x, y, **free).robust["apgd_multi"] == 0
    assert model(attacks.apgd_multi(model, x, y, **free)).argmax(1).tolist() == [3] * 20


def test_apgd_multi_gives_a_linear_models_exact_robustness():
    torch.manual_seed(0)
    model, x = nn.Linear(30, 10).requires_grad_(False), torch.randn(300, 30)
    model.weight *= torch.rand(10, 1) + 0.2
    y, leads = model(x).argmax(1), model(x).amax(1, keepdim=True) - model(x)
    nearest = (leads / torch.cdist(model.weight[y], model.weight, 1)).nan_to_num(9).amin(1)
    eps = nearest.quantile(0.5).item()
    report = attacks.evaluate(model, x, y, ["apgd_multi"], eps=eps, bounds=(-99, 99), batch_size=16)
    np.testing.assert_array_equal(report.survived["apgd_multi"], nearest > eps)


@pytest.mark.parametrize(
    ("name", "steps", "passes"),
    [("apgd", None, 10), ("apgd_multi", None, 100 + 100 + 50 + 33), ("apgd_multi", 2, 6)],
)
def test_the_steps_that_a_survivor_costs(name, steps, passes):
    model, seen = network(), []
    x, y = samples(model, 1)
    model[-1].register_full_backward_hook(lambda *_: seen.append(1))
    assert attacks.evaluate(model, x, y, [name], eps=1e-6, steps=steps).worst_case == 1
    assert len(seen) == passes


def test_the_default_is_as_strong_as_torchattacks_two_apgds():
    peers = pytest.importorskip("torchattacks")
    model = network()
    x, y = samples(model, 100)
    kinds = peers.APGD(model, eps=0.02, steps=100), peers.APGDT(model, eps=0.02, n_classes=4)
    theirs = torch.stack([model(kind(x, y)).argmax(1) == y for kind in kinds]).all(0).float().mean()
    assert 0.1 < attacks.evaluate(model, x, y, eps=0.02, eps_l2=0).worst_case <= theirs + 0.01


@pytest.mark.parametrize("name", [name for name in attacks.ATTACKS if name != "apgd_multi"])
def test_as_strong_as_torchattacks(name):
    peers = pytest.importorskip("torchattacks")
    model = network()
    x, y = samples(model, 300)
    eps = 0.15 if name == "pgd_l2" else 0.02
    options = {} if name in ("fgsm", "fab", "apgd") else {"alpha": eps / 4}
    kind = getattr(peers, "Jitter" if name == "jitter" else name.upper().replace("_", ""))
    theirs = (model(kind(model, eps=eps, **options)(x, y)).argmax(1) == y).float().mean()
    ours = (model(attack(name, model, x, y, eps)).argmax(1) == y).float().mean()
    assert 0.1 < theirs < 0.9
    assert ours <= theirs + (0.03 if name == "jitter" else 0.01)


@every_attack
def test_the_model_and_the_random_state_come_back_as_they_were(name):
    model = network()
    x, y = samples(model)
    expected = attack(name, model, x, y)
    model.train()[3].eval()
    model[0].weight.requires_grad_(False)
    before, states = copy.deepcopy(model), (torch.get_rng_state(), random.getstate())
    assert attack(name, model, x, y).equal(expected)
    attacks.evaluate(model, x, y, [name])
    assert torch.get_rng_state().equal(states[0]) and random.getstate() == states[1]
    assert [m.training for m in model.modules()] == [m.training for m in before.modules()]
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert all(p.grad is None for p in model.parameters())
    assert [p.requires_grad for p in model.parameters()] == [False] + [True] * 5


@every_attack
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_autograd_may_be_off(name, mode):
    model = network()
    x, y = samples(model, 3)
    with mode():
        out = attack(name, model, x.clone(), y.clone(), 0.2)
    assert out.equal(attack(name, model, x, y, 0.2))


@every_attack
def test_a_zero_gradient_gives_no_nan(name):
    model = network()
    nn.init.zeros_(model[-1].weight)
    x, y = samples(model, 3)
    assert size(name, attack(name, model, x, y, 0.1) - x).max() <= 0.1
    assert attacks.evaluate(model, x, y, [name]).worst_case == 1


@every_attack
def test_a_confident_model_does_not_pass_for_robust(name):
    model = network()
    x, y = samples(model)
    loud = Wrapped(model, lambda inner, x: 1e4 * inner(x))
    assert attacks.evaluate(loud, x, y, [name], eps=0.2, eps_l2=2).worst_case < 0.1


FORMS = {
    "tuple": lambda m, x: (x.flatten(1), m(x)),
    "dict": lambda m, x: {"logits": m(x)},
    "object": lambda m, x: SimpleNamespace(logits=m(x)),
    "softmax": lambda m, x: m(x).softmax(1),
    "view": lambda m, x: m[-1](m[:-2](x).view(len(x), -1)),
    "in place": lambda m, x: m(x.mul_(2) / 2),
    "ensemble": lambda m, x: (m(x) + m(x) + m(x)) / 3,
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_model(form):
    model = network()
    x, y = samples(model)
    torch.testing.assert_close(
        attacks.pgd(Wrapped(model, FORMS[form]), x, y), attacks.pgd(model, x, y)
    )


def test_a_single_logit_is_two_classes():
    model = nn.Sequential(nn.Linear(4, 1), nn.Sigmoid())
    x, y = torch.full((2, 4), 0.5), torch.tensor([0, 1])
    expected = torch.tensor([[0.1], [-0.1]]) * model[0].weight.sign()
    torch.testing.assert_close(attacks.fgsm(model, x, y, 0.1) - x, expected)


def test_normalised_images_need_their_bounds():
    model = network()
    x, y = samples(model)
    mean, std = torch.tensor([0.5, 0.4, 0.3]), torch.tensor([0.2, 0.3, 0.4])
    x = (x - mean.view(3, 1, 1)) / std.view(3, 1, 1)
    with pytest.raises(ValueError, match=r"within bounds=\(0, 1\), but row 0"):
        attacks.pgd(model, x, y)
    out = attacks.pgd(model, x, y, 0.5, bounds=(-mean / std, (1 - mean) / std))
    torch.testing.assert_close(out.amin((0, 2, 3)), -mean / std)
    torch.testing.assert_close(out.amax((0, 2, 3)), (1 - mean) / std)


def test_rounding_arrays_one_hot_labels_and_no_samples_are_accepted():
    model = network()
    x, y = samples(model)
    expected = attacks.pgd(model, x, y)
    torch.testing.assert_close(attacks.pgd(model, x - 3e-8, y), expected)
    assert attacks.pgd(model, x.numpy(), y.tolist()).equal(expected)
    assert attacks.pgd(model, x, functional.one_hot(y, 4)).equal(expected)
    assert attacks.fab(model, x[:0], y[:0]).shape == (0, 3, 6, 6)


def test_seeds_and_generators():
    model = network()
    x, y = samples(model)
    generator = torch.Generator().manual_seed(5)
    first, second = (attacks.pgd(model, x, y, steps=1, step_size=0, seed=generator) for _ in "12")
    assert first.equal(attacks.pgd(model, x, y, steps=1, step_size=0, seed=5))
    assert not first.equal(second)


@pytest.mark.parametrize("function", [attacks.pgd, attacks.evaluate])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"eps": -1}, "eps must be finite"),
        ({"eps": math.nan}, "eps must be finite"),
        ({"steps": 0}, "steps must be at least 1"),
        ({"bounds": (1, 0)}, "low ≤ high"),
        ({"bounds": None}, "bounds must be a pair"),
        ({"bounds": (0, [1, 1])}, "fit a sample"),
        ({"x": torch.zeros(2, 3, 6, 6, dtype=torch.uint8)}, "floating point"),
        ({"x": torch.tensor([0, math.nan]).view(2, 1, 1, 1).expand(2, 3, 6, 6)}, "row 1 holds NaN"),
        ({"y": [0]}, "one row per sample"),
        ({"y": [0, 4]}, "from 0 to 3.*row 1"),
        ({"y": [0, 0.5]}, "whole numbers"),
        ({"model": Wrapped(network(), lambda m, x: m(x.detach()))}, "differentiable"),
        ({"model": Wrapped(network(), lambda m, x: m(x) * math.nan)}, "holds NaN"),
    ],
)
def test_bad_arguments_are_named(function, change, message):
    x, y = samples(network(), 2)
    with pytest.raises((ValueError, TypeError), match=message):
        function(**{"model": network(), "x": x, "y": y, **change})


def test_the_report_counts_per_sample():
    model = network()
    x, y = samples(model, 100)
    y[:10], heard = (y[:10] + 1) % 4, []
    budgets = {"eps": 0.02, "eps_l2": 0.15}
    report = attacks.evaluate(model, x, y, **budgets, progress=lambda *done: heard.append(done))
    masks = np.array(list(report.survived.values()))
    assert (report.clean, tuple(report.robust)) == (0.9, (*attacks.ROAL_ATTACKS, "apgd_multi"))
    assert 0 < report.worst_case == masks.all(0).mean() <= min(report.robust.values()) < 0.9
    assert not masks[:, :10].any()
    assert heard == sorted(heard) and heard[-1] == (600, 600)
    alone = attacks.evaluate(model, x, y, ["jitter"], **budgets)
    np.testing.assert_array_equal(alone.survived["jitter"], report.survived["jitter"])
    with pytest.raises(ValueError, match="attacks must be one of"):
        attacks.evaluate(model, x, y, ["pdg"])


@every_attack
def test_evaluate_reports_real_examples_and_stops_working_on_them(name):
    model = network()
    x, y = samples(model, 60)
    out = attack(name, model, x, y, 0.03, stop_early=True, batch_size=2)
    report = attacks.evaluate(model, x, y, [name], eps=0.03, eps_l2=0.03, batch_size=2)
    np.testing.assert_array_equal(report.survived[name], model(out).argmax(1) == y)

    seen = []
    model.register_forward_pre_hook(lambda _, args: seen.append(len(args[0])))
    assert attacks.evaluate(model, x, y, [name], eps=1, eps_l2=30, steps=50).worst_case == 0
    assert sum(seen) < 8 * len(x)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@every_attack
def test_a_model_on_a_gpu_takes_samples_from_the_host(name):
    x, y = samples(network(), 100)
    on_host = attacks.evaluate(network(), x, y, [name], eps=0.02, eps_l2=0.15)
    on_gpu = attacks.evaluate(network().cuda(), x, y, [name], eps=0.02, eps_l2=0.15)
    assert on_gpu.worst_case == pytest.approx(on_host.worst_case, abs=0.08)
    assert attack(name, network().cuda(), x, y).is_cpu

"""The exact empirical Fisher diagonal, beside a per-sample loop, torch.func.vmap and Opacus."""

import copy

import pytest
import timm
import torch
from opacus import GradSampleModule
from torch import nn
from torch.func import functional_call, grad, vmap
from torch.nn import functional

from pycrust.consolidation import fisher_diagonal


def small_cnn():
    """RoAL's network for 32×32 colour images."""

    def block(inputs, width):
        first, second = (
            nn.Conv2d(inputs, width, 3, padding=1),
            nn.Conv2d(width, width, 3, padding=1),
        )
        return first, nn.ReLU(), second, nn.ReLU(), nn.MaxPool2d(2)

    dense = nn.Flatten(), nn.Linear(64 * 8 * 8, 128), nn.ReLU(), nn.Linear(128, 10)
    return nn.Sequential(*block(3, 32), *block(32, 64), *dense)


def prepared(network, x):
    """In eval mode, with statistics that fit `x`: a fresh network's activations are denormal."""
    model = small_cnn() if network == "cnn" else timm.create_model(network, num_classes=10)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model(x[:32])
    return model.eval()


def loop(model, x, y):
    parameters = list(model.parameters())
    sums = [torch.zeros_like(p) for p in parameters]
    for image, label in zip(x.split(1), y.split(1), strict=True):
        gradients = torch.autograd.grad(functional.cross_entropy(model(image), label), parameters)
        torch._foreach_addcmul_(sums, gradients, gradients)
    return [total / len(x) for total in sums]


def plain_pass(model, x, y):
    """No Fisher, but the forward and backward passes that any method needs."""
    for images, labels in zip(x.split(16), y.split(16), strict=True):
        logits = model(images.to(memory_format=torch.channels_last))
        torch.autograd.grad(functional.cross_entropy(logits, labels), list(model.parameters()))


def vmapped(model, x, y, batch):
    parameters = {name: p.detach() for name, p in model.named_parameters()}

    def loss(parameters, image, label):
        logits = functional_call(model, parameters, image[None])
        return functional.cross_entropy(logits, label[None])

    sums = [torch.zeros_like(p) for p in parameters.values()]
    for images, labels in zip(x.split(batch), y.split(batch), strict=True):
        gradients = vmap(grad(loss), (None, 0, 0))(parameters, images, labels)
        for total, each in zip(sums, gradients.values(), strict=True):
            total += each.square_().sum(0)
    return [total / len(x) for total in sums]


def for_opacus(model):
    """Opacus refuses in-place activations and trainable BatchNorm, so it has less to compute."""
    wrapped = copy.deepcopy(model).train()
    for module in wrapped.modules():
        if hasattr(module, "inplace"):
            module.inplace = False
        if isinstance(module, nn.BatchNorm2d):
            module.eval().requires_grad_(False)
    return GradSampleModule(wrapped, loss_reduction="sum")


def with_opacus(wrapped, x, y, batch):
    parameters = [p for p in wrapped.parameters() if p.requires_grad]
    sums = [torch.zeros_like(p) for p in parameters]
    for images, labels in zip(x.split(batch), y.split(batch), strict=True):
        functional.cross_entropy(wrapped(images), labels, reduction="sum").backward()
        for total, parameter in zip(sums, parameters, strict=True):
            total += parameter.grad_sample.square_().sum(0)
        wrapped.zero_grad(set_to_none=True)
    return [total / len(x) for total in sums]


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize(
    ("network", "side", "count", "batch"),  # `batch` is for vmap and Opacus
    [
        ("cnn", 32, 512, 8),
        ("mobilenetv2_100", 32, 128, 16),
        ("mobilenetv3_small_100", 128, 128, 16),
        ("mobilenetv2_100", 128, 96, 4),
    ],
)
def test_fisher(race, network, side, count, batch):
    torch.manual_seed(0)
    x, y = torch.rand(count, 3, side, side), torch.randint(10, (count,))
    model = prepared(network, x)
    wrapped, last = for_opacus(model), copy.deepcopy(model).to(memory_format=torch.channels_last)

    def runners(x, y):
        return {
            "pycrust": lambda: list(fisher_diagonal(model, (x, y)).values()),
            "plain pass": lambda: plain_pass(last, x, y),
            "loop": lambda: loop(model, x, y),
            "loop, channels last": lambda: loop(last, x.to(memory_format=torch.channels_last), y),
            "vmap": lambda: vmapped(model, x, y, batch),
            "Opacus": lambda: with_opacus(wrapped, x, y, batch),
        }

    for warm_up in runners(x[:4], y[:4]).values():
        warm_up()
    times = race(runners(x, y), rounds=1, warm=False)
    ours, theirs = (torch.cat([f.flatten() for f in times[n][1]]) for n in ("pycrust", "loop"))
    assert (ours - theirs).norm() < 1e-2 * theirs.norm()

"""The networks that experiments train. Those for images take uint8 pixels (b, c, h, w)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pycrust.data.embedding import load_timm
from pycrust.optional import require

MOBILENET = "mobilenetv3_small_100.lamb_in1k"


class Pixels(nn.Module):
    """From 0..255 to (value / 255 − mean) / std, channels last. Grey is repeated as needed."""

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.mean: Tensor
        self.std: Tensor
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, 255 * torch.tensor(values).view(-1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.mean) / self.std).contiguous(memory_format=torch.channels_last)


class Contrast(nn.Module):
    """Give each image zero mean and unit variance."""

    def forward(self, x: Tensor) -> Tensor:
        x = functional.layer_norm(x.float(), x.shape[1:])
        return x.contiguous(memory_format=torch.channels_last)


def small_cnn(channels: int, classes: int) -> nn.Module:
    """Strided convolutions with BatchNorm, an average over positions, and a linear head."""
    layers: list[nn.Module] = [Contrast()]
    for depth, width in enumerate((16, 32, 64, 128)):
        side = 3 if depth else 5
        convolution = nn.Conv2d(channels, width, side, 2, side // 2, bias=False)
        layers += [convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
        channels = width
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)]
    return _channels_last(nn.Sequential(*layers))


def timm_classifier(name: str, classes: int, *, pretrained: bool = True) -> nn.Module:
    """A timm model with a new head. It is `pretrained` unless saved weights are about to follow."""
    if pretrained:
        body = load_timm(name)
    else:
        body = require("timm", "images").create_model(name, num_classes=0)
    body.reset_classifier(classes)
    config = body.pretrained_cfg
    return _channels_last(nn.Sequential(Pixels(config["mean"], config["std"]), body))


def _channels_last(network: Any) -> nn.Module:
    converted: nn.Module = network.to(memory_format=torch.channels_last)
    return converted

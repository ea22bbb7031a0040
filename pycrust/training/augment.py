"""Random views of a whole batch at once, on its own device, from torch's generator."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

_SMALLEST_IMAGE = 16


def is_image(x: Tensor) -> bool:
    """Whether a batch is (b, channels, height, width), and large enough to move about."""
    return x.ndim == 4 and min(x.shape[2:]) >= _SMALLEST_IMAGE


@dataclass(frozen=True)
class Jitter:
    """Shift images by up to `shift` of their side, turn them by up to `turn` degrees, and perhaps
    `mirror` them left to right.

    Pixels are moved and never blended, which keeps their dtype, range and speckle.
    """

    shift: float = 0.05
    turn: float = 5.0
    mirror: bool = False

    def __call__(self, x: Tensor) -> Tensor:
        if x.ndim != 4:
            raise ValueError(f"Jitter takes images (b, c, h, w), got shape {tuple(x.shape)}")
        count, _, height, width = x.shape
        angle, side, right, down = 2 * torch.rand(4, count, 1, 1, device=x.device) - 1
        angle = angle * math.radians(self.turn)
        cos, sin = angle.cos(), angle.sin()
        # Where each pixel comes from, in -1..1. Two broadcast sums beat affine_grid's product.
        across = _centres(width, x.device) * (side.sign() if self.mirror else 1)
        along = _centres(height, x.device)[:, None]
        grid = torch.empty(count, 2, height, width, device=x.device)
        shift, aspect = 2 * self.shift, height / width
        torch.add(cos * across + shift * right, -sin * aspect * along, out=grid[:, 0])
        torch.add(sin / aspect * across + shift * down, cos * along, out=grid[:, 1])
        grid = grid.permute(0, 2, 3, 1)
        moved = functional.grid_sample(x.float(), grid, "nearest", "reflection", False)
        return moved.to(x.dtype)


def cutout(x: Tensor, share: float) -> Tensor:
    """Grey out a square of `share` of each image's side; of other inputs, zero share²."""
    if not is_image(x):
        return x.masked_fill(torch.rand(x.shape, device=x.device) < share**2, 0)
    down, across = (_band(len(x), side, share, x.device) for side in x.shape[2:])
    mean = x.float().mean((2, 3), keepdim=True).to(x.dtype)
    return torch.where(down[:, None, :, None] & across[:, None, None, :], mean, x)


def _centres(side: int, device: torch.device) -> Tensor:
    return torch.linspace(1 / side - 1, 1 - 1 / side, side, device=device)


def _band(count: int, side: int, share: float, device: torch.device) -> Tensor:
    centres = torch.rand(count, 1, device=device) * side
    return (torch.arange(side, device=device) + 0.5 - centres).abs() < share * side / 2

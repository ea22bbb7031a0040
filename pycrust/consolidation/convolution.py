"""Per-sample gradients of a convolution's kernel.

Everything here has the channels last, where a patch is a few long runs of memory.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from pycrust.consolidation.terms import Shape, Site, Term, operand_shape, outer

_FEW_CHANNELS = 8


@dataclass(frozen=True)
class _Geometry:
    """How a kernel moves over its input."""

    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    def patches(self, x: Tensor, positions: Shape) -> Tensor:
        """View (b, images, *sides, channels) as (b, images, *positions, *kernel, channels)."""
        if any(self.padding):
            x = functional.pad(x, [0, 0, *(p for p in self.padding[::-1] for _ in range(2))])
        samples, images, *sides, channels = x.stride()
        moves = (side * step for side, step in zip(sides, self.stride, strict=True))
        taps = (side * step for side, step in zip(sides, self.dilation, strict=True))
        size = (*x.shape[:2], *positions, *self.kernel, x.shape[-1])
        return x.as_strided(size, (samples, images, *moves, *taps, channels))


def kernel_term(site: Site) -> Term:
    node = site.node
    # (samples, images of each, *sides, channels)
    delta, x = site.deltas.movedim(2, -1), site.split(node._saved_input).movedim(2, -1)
    if node._saved_transposed:
        delta, x = x, delta
    shape, groups = operand_shape(node, 1), node._saved_groups
    geometry = _Geometry(shape[2:], node._saved_stride, node._saved_padding, node._saved_dilation)
    positions, taps = delta.shape[2:-1], math.prod(geometry.kernel)

    def patches(rows: slice) -> Tensor:
        return geometry.patches(x[rows], positions)

    if groups == 1 and taps == 1:
        return outer(delta.flatten(1, -2), patches(slice(None)).flatten(1, -2))
    if len(positions) > 1 and shape[:2] == (groups, 1):
        size = x[0].numel() + taps * delta[0, :, 0].numel()
        return Term(lambda rows: _depthwise(delta[rows], patches(rows)), size)
    places = math.prod(delta.shape[1:-1])
    size = taps * places * x.shape[-1]
    if geometry.stride[0] == 1 and shape[1] >= _FEW_CHANNELS and places >= 2 * shape[0]:
        size = size // shape[2] + math.prod(shape)
        return Term(lambda rows: _by_kernel_row(delta[rows], x[rows], geometry, groups), size)
    return Term(lambda rows: _grouped(delta[rows], patches(rows), groups), size + math.prod(shape))


def _by_kernel_row(delta: Tensor, x: Tensor, geometry: _Geometry, groups: int) -> Tensor:
    """The rows of a kernel see the same patches, shifted, so one row's are copied for all."""
    height, *others = delta.shape[2:-1]
    shifts = [row * geometry.dilation[0] for row in range(geometry.kernel[0])]
    flat = replace(geometry, kernel=(1, *geometry.kernel[1:]))
    patches = flat.patches(x, (height + shifts[-1], *others)).contiguous()
    rows = [_grouped(delta, patches.narrow(2, shift, height), groups).mT for shift in shifts]
    return torch.cat(rows, 2).mT


def _grouped(delta: Tensor, patches: Tensor, groups: int) -> Tensor:
    """One matrix product for each sample and group."""
    left = delta.flatten(1, -2).unflatten(-1, (groups, -1)).permute(0, 2, 3, 1)
    right = patches.unflatten(-1, (groups, -1)).movedim(-2, 1)
    count, _, _, positions = left.shape
    if right.shape[-1] < _FEW_CHANNELS:  # runs that short are slow to copy; image rows are longer
        places = tuple(range(2, delta.ndim))
        right = right.movedim(places, tuple(range(-len(places), 0)))
        columns = right.reshape(count, groups, -1, positions).mT
    else:
        columns = right.reshape(count, groups, positions, -1)
    products = (left @ columns).flatten(1, 2)
    return torch.unflatten(products, -1, (-1, patches.shape[-1] // groups)).mT


def _depthwise(delta: Tensor, patches: Tensor) -> Tensor:
    """One image row at a time, which never copies the patches out."""
    inner = delta.ndim - 3
    delta = delta.reshape(*delta.shape[:-1], *(1,) * inner, -1)
    first, *others = zip(patches.unbind(2), delta.unbind(2), strict=True)
    total = torch.mul(*first)
    for pair in others:
        total.addcmul_(*pair)
    return total.sum(tuple(range(1, inner + 1))).movedim(-1, 1)

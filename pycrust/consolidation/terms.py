"""What one operation adds to each sample's gradient of an operand that all samples share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

Node = Any  # of autograd's graph; its classes are generated, and keep operands as `_saved_*`
Shape = tuple[int, ...]


class Layout(NamedTuple):
    """Where the samples lie in a tensor: along `axis`, in runs or else taking turns.

    A matrix of tokens has them in runs if it was (b, tokens, D), in turns if (tokens, b, D).
    """

    axis: int
    in_runs: bool

    def split(self, tensor: Tensor, count: int) -> Tensor:
        """A view with a new first axis of `count` samples, each with its share of `axis`."""
        if self.in_runs:
            return torch.unflatten(tensor, self.axis, (count, -1)).movedim(self.axis, 0)
        return torch.unflatten(tensor, self.axis, (-1, count)).movedim(self.axis + 1, 0)


@dataclass(frozen=True)
class Site:
    """An operation that ran on `count` samples, and the gradient `delta` at its output."""

    node: Node
    layout: Layout
    count: int
    delta: Tensor

    def split(self, tensor: Tensor) -> Tensor:
        """`tensor` by sample, in at least single precision, since it is about to be squared."""
        return self.layout.split(widened(tensor), self.count)

    @cached_property
    def deltas(self) -> Tensor:
        return self.split(self.delta)

    @cached_property
    def channel_sums(self) -> Tensor:
        """The (count, channels) sums of a `delta` of shape (images, channels, ...)."""
        return per_channel(self.deltas)


@dataclass(frozen=True)
class Term:
    """Per-sample gradients, made on demand.

    Attributes:
        of: gives those of a slice of the samples, (b, ...) in the operand's order.
        size: the values that `of` holds at once, per sample.
        squares: gives the sum of their squares without forming them, where that is possible.
    """

    of: Callable[[slice], Tensor]
    size: int
    squares: Callable[[], Tensor] | None = None


def widened(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def output_shape(node: Node, output: int = 0) -> Shape:
    return tuple(node._input_metadata[output].shape)  # the backward function's input


def operand_shape(node: Node, slot: int) -> Shape:
    return output_shape(*node.next_functions[slot])


def aligned(shape: Sequence[int], ndim: int) -> Shape:
    """`shape` as broadcasting sees it."""
    return (1,) * (ndim - len(shape)) + tuple(shape)


def summed(site: Site, shape: Sequence[int], factor: Tensor | float = 1) -> Term:
    """The term of an operand of `shape` that is broadcast, and multiplied by `factor`."""
    delta = site.deltas
    size = aligned(shape, site.delta.ndim)
    if not isinstance(factor, Tensor):
        return Term(lambda rows: _sum_to(delta[rows], size) * factor, torch.Size(size).numel())
    factors = site.split(factor.to(delta.device).expand_as(site.delta))
    return Term(lambda rows: _sum_to(delta[rows] * factors[rows], size), delta[0].numel())


def per_channel(parts: Tensor) -> Tensor:
    """Sum (b, images, channels, ...) to (b, channels)."""
    return parts.sum((1, *range(3, parts.ndim)))


def _sum_to(parts: Tensor, size: Shape) -> Tensor:
    return parts.sum_to_size(len(parts), *size)


def outer(left: Tensor, right: Tensor) -> Term:
    """The term leftᵀ·right of a matrix, from (b, positions, m) and (b, positions, n)."""

    def squares() -> Tensor:
        return left[:, 0].square().T @ right[:, 0].square()

    return Term(
        lambda rows: torch.bmm(left[rows].mT, right[rows]),
        left.shape[2] * right.shape[2],
        squares if left.shape[1] == 1 else None,
    )


def operation(node: Node) -> str:
    """What `node` differentiates, such as "Addmm"."""
    return type(node).__name__.partition("Backward")[0]

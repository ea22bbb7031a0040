"""The operations whose per-sample gradients follow from one batched backward pass.

Rules belong to autograd's operations and not to modules, so they also cover attention blocks,
subclasses and parameters that a model uses by hand.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pycrust.consolidation.convolution import kernel_term
from pycrust.consolidation.terms import (
    Node,
    Shape,
    Site,
    Term,
    aligned,
    operand_shape,
    outer,
    output_shape,
    per_channel,
    summed,
    widened,
)


class Rule(NamedTuple):
    """For one operand: the output's axes along which it is shared, and its term."""

    axes: Callable[[Node, int], Shape]
    term: Callable[[Site, int], Term]


def shared_operands(node: Node) -> dict[int, Shape]:
    """The operands of `node` that have a rule and need a gradient, each with its shared axes."""
    axes = {
        slot: rule.axes(node, slot)
        for slot, rule in _RULES.get(type(node).__name__, {}).items()
        if node.next_functions[slot][0] is not None
    }
    return {slot: shared for slot, shared in axes.items() if shared}


def term(site: Site, slot: int) -> Term:
    return _RULES[type(site.node).__name__][slot].term(site, slot)


def _first(_node: Node, _slot: int) -> Shape:
    return (0,)


def _broadcast(node: Node, slot: int) -> Shape:
    """Axes on which the operand has one value; none if it is tiled along another."""
    output = output_shape(node)
    sizes = list(zip(aligned(operand_shape(node, slot), len(output)), output, strict=True))
    if any(own not in (1, whole) for own, whole in sizes):
        return ()
    return tuple(axis for axis, (own, whole) in enumerate(sizes) if own < whole)


def _elementwise(factor: Callable[[Node], Tensor | float]) -> Rule:
    """The rule of an operand by which the output's derivative is `factor`."""
    return Rule(
        _broadcast,
        lambda site, slot: summed(site, operand_shape(site.node, slot), factor(site.node)),
    )


def _matrix(site: Site, x: Tensor) -> Term:
    """That of W in x·W, made as Wᵀ, which is how a Linear layer stores it."""
    transposed = outer(site.deltas, site.split(x))
    squares = transposed.squares
    return Term(
        lambda rows: transposed.of(rows).mT,
        transposed.size,
        (lambda: squares().T) if squares else None,
    )


def _channels(site: Site) -> Shape:
    return (site.delta.shape[1], *(1,) * (site.delta.ndim - 2))


def _channel_bias(site: Site, _slot: int) -> Term:
    return Term(site.channel_sums.__getitem__, site.delta.shape[1])


def _batch_norm(epsilon: str) -> dict[int, Rule]:
    def axes(node: Node, _slot: int) -> Shape:
        return () if node._saved_training else (0,)

    def scale(site: Site, _slot: int) -> Term:
        node = site.node
        products = per_channel(site.deltas * site.split(node._saved_input))
        # Centring the sums saves a pass over the activations.
        products.addcmul_(site.channel_sums, node._saved_running_mean, value=-1)
        products *= (widened(node._saved_running_var) + getattr(node, epsilon)).rsqrt()
        return Term(products.__getitem__, products.shape[1])

    return {1: Rule(axes, scale), 2: Rule(axes, _CHANNEL_BIAS.term)}


def _normalised(node: Node) -> Tensor:
    """The input of a layer or group norm, after its saved means and inverse deviations."""
    x, mean, inverse = widened(node._saved_input), node._saved_result1, node._saved_result2
    rows = x.reshape(mean.numel(), -1) - widened(mean).reshape(-1, 1)
    return rows.mul_(widened(inverse).reshape(-1, 1)).reshape(x.shape)


def _not_normalised_over(node: Node, slot: int) -> Shape:
    return tuple(range(len(output_shape(node)) - len(operand_shape(node, slot))))


def _lookups(node: Node, _slot: int) -> Shape:
    by_frequency = node._saved_scale_grad_by_freq  # counted over the whole batch
    return () if by_frequency else tuple(range(len(output_shape(node)) - 1))


def _embedding(site: Site, slot: int) -> Term:
    node, (words, width) = site.node, operand_shape(site.node, slot)
    tokens = site.layout.split(node._saved_indices, site.count).reshape(site.count, -1).long()
    delta = site.deltas.reshape(site.count, -1, width)
    if 0 <= node._saved_padding_idx < words:
        delta = delta.masked_fill(tokens[..., None] == node._saved_padding_idx, 0)

    def keys(rows: slice) -> Tensor:
        """One for each pair of a sample and a word."""
        own = tokens[rows]
        return (own + words * torch.arange(len(own), device=own.device)[:, None]).flatten()

    def scattered(count: int, index: Tensor, values: Tensor) -> Tensor:
        return delta.new_zeros(count, width).index_add_(0, index, values.reshape(-1, width))

    def of(rows: slice) -> Tensor:
        return scattered(len(tokens[rows]) * words, keys(rows), delta[rows]).view(-1, words, width)

    def squares() -> Tensor:
        pairs, index = keys(slice(None)).unique(return_inverse=True)
        return scattered(words, pairs % words, scattered(len(pairs), index, delta).square_())

    return Term(of, words * width, squares)


_ADDED = _elementwise(lambda _: 1)
_CHANNEL_BIAS = Rule(_first, _channel_bias)

_RULES: dict[str, dict[int, Rule]] = {
    "MmBackward0": {1: Rule(_first, lambda site, _: _matrix(site, site.node._saved_self))},
    "AddmmBackward0": {
        0: _elementwise(lambda node: node._saved_beta),
        2: Rule(
            lambda node, _: (0,) if node._saved_alpha == 1 else (),
            lambda site, _: _matrix(site, site.node._saved_mat1),
        ),
    },
    "ConvolutionBackward0": {1: Rule(_first, lambda site, _: kernel_term(site)), 2: _CHANNEL_BIAS},
    "EmbeddingBackward0": {0: Rule(_lookups, _embedding)},
    "NativeBatchNormBackward0": _batch_norm("_saved_eps"),
    "CudnnBatchNormBackward0": _batch_norm("_saved_epsilon"),
    "NativeGroupNormBackward0": {
        1: Rule(_first, lambda site, _: summed(site, _channels(site), _normalised(site.node))),
        2: _CHANNEL_BIAS,
    },
    "NativeLayerNormBackward0": {
        1: Rule(_not_normalised_over, _elementwise(_normalised).term),
        2: Rule(_not_normalised_over, _ADDED.term),
    },
    "AddBackward0": {0: _ADDED, 1: _elementwise(lambda node: node._saved_alpha)},
    "SubBackward0": {0: _ADDED, 1: _elementwise(lambda node: -node._saved_alpha)},
    "MulBackward0": {
        0: _elementwise(lambda node: node._saved_other),
        1: _elementwise(lambda node: node._saved_self),
    },
    "DivBackward0": {
        0: _elementwise(lambda node: 1 / node._saved_other),
        1: _elementwise(lambda node: -node._saved_self / node._saved_other**2),
    },
    "AddcmulBackward0": {
        0: _ADDED,
        1: _elementwise(lambda node: node._saved_value * node._saved_tensor2),
        2: _elementwise(lambda node: node._saved_value * node._saved_tensor1),
    },
    "PreluKernelBackward0": {1: _elementwise(lambda node: node._saved_self.clamp(max=0))},
    "ExpandBackward0": {0: _ADDED},
    "RepeatBackward0": {0: _ADDED},
}

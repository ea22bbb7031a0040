"""Read the autograd graph of a batch: where the samples lie, and where the parameters come in."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge

from pycrust.consolidation.rules import shared_operands
from pycrust.consolidation.terms import Layout, Node, Shape, operation, output_shape, widened

PROBE_SAMPLES = 8  # that a probe tells apart, each by its own power of two
_REORDERING = ("Index", "Gather", "Scatter", "Sort", "Take", "Topk", "MaskedS", "Embedding")


def walk(*roots: Node, skipped: Callable[[Node], Container[int]] = lambda _: ()) -> list[Node]:
    """`roots` and the nodes under them, in a fixed order, less the `skipped` operands of each."""
    found, stack = dict.fromkeys(roots), list(roots)
    while stack:
        node = stack.pop()
        skip = skipped(node)
        for slot, (below, _) in enumerate(node.next_functions):
            if below is not None and below not in found and slot not in skip:
                found[below] = None
                stack.append(below)
    return list(found)


def leaves(nodes: Iterable[Node]) -> list[Tensor]:
    return [node.variable for node in nodes if type(node).__name__ == "AccumulateGrad"]


def deltas(
    logits: Tensor, direction: Tensor, nodes: Sequence[Node], *, again: bool = True
) -> Sequence[Tensor | None]:
    """The gradient at each node's output. Autograd skips the parameters' own gradients."""
    edges = [GradientEdge(node, 0) for node in nodes]
    if not edges:
        return ()
    return torch.autograd.grad(logits, edges, direction, retain_graph=again, allow_unused=True)


@dataclass(frozen=True)
class _Placement:
    """A node's layout, and the shape of its output for one sample."""

    layout: Layout
    shape: Shape

    @staticmethod
    def of(node: Node, layout: Layout, count: int) -> _Placement:
        shape = list(output_shape(node))
        shape[layout.axis] //= count
        return _Placement(layout, tuple(shape))

    def fits(self, node: Node, count: int) -> bool:
        shape = list(self.shape)
        shape[self.layout.axis] *= count
        return output_shape(node) == tuple(shape)


class Surveyor:
    """Finds the samples in each operation by experiment, and remembers them for like batches.

    Shapes cannot tell: 64 rows may be 8 samples of 8 tokens either way round, or 64 positions
    that all samples share. But doubling the gradient that is sent back from one sample doubles
    its own rows and no others.
    """

    def __init__(self) -> None:
        self._key: object = None
        self._placements: dict[int, _Placement] = {}

    def layouts(self, logits: Tensor, nodes: list[Node]) -> dict[Node, Layout]:
        """The layout of each of `nodes` that has a shared operand and keeps the samples apart."""
        count = len(logits)
        key = min(count, PROBE_SAMPLES), [type(node) for node in nodes]
        known = self._placements.items()
        if key != self._key or not all(place.fits(nodes[at], count) for at, place in known):
            possible = _probe(logits, nodes)
            self._placements = {
                at: _Placement.of(nodes[at], layouts[0], count) for at, layouts in possible.items()
            }
            # Where no gradient arrived, any layout serves this batch but perhaps not the next.
            is_sure = all(len(layouts) == 1 for layouts in possible.values())
            self._key = key if is_sure and not _reorders({nodes[at] for at in possible}) else None
        return {nodes[at]: place.layout for at, place in self._placements.items()}


def _reorders(sites: set[Node]) -> bool:
    """Whether rows are moved between two of `sites`, in a way that may depend on the data."""
    moves = [node for node in walk(*sites) if operation(node).startswith(_REORDERING)]
    below = [under for node in moves for under, _ in node.next_functions if under is not None]
    return not sites.isdisjoint(walk(*below))


def _probe(logits: Tensor, nodes: list[Node]) -> dict[int, list[Layout]]:
    """The layouts that fit the evidence, by position in `nodes`."""
    count = len(logits)
    tried = {at: found for at, node in enumerate(nodes) if (found := [*_candidates(node, count)])}

    def sizes(direction: Tensor) -> list[list[Tensor]]:
        found = deltas(logits, direction.to(logits), [nodes[at] for at in tried])
        return [
            [_sizes(delta, layout, count) for layout in layouts]
            for layouts, delta in zip(tried.values(), found, strict=True)
        ]

    direction = torch.randn(logits.shape, generator=torch.Generator().manual_seed(0))
    scales = 2.0 ** (torch.arange(count) % PROBE_SAMPLES - PROBE_SAMPLES // 2)  # no rounding
    tolerance, floor = torch.finfo(logits.dtype).eps ** 0.5 / 4, torch.finfo().tiny ** 0.75
    possible = {}
    for at, *twins in zip(tried, sizes(direction), sizes(direction * scales[:, None]), strict=True):
        fitting = {
            layout: int(plain.count_nonzero())
            for layout, plain, scaled in zip(tried[at], *twins, strict=True)
            if torch.allclose(plain * scales, scaled, tolerance, floor)
        }
        if fitting:
            possible[at] = sorted(fitting, key=fitting.__getitem__, reverse=True)
    return possible


def _candidates(node: Node, count: int) -> Iterator[Layout]:
    for axis in sorted({axis for axes in shared_operands(node).values() for axis in axes}):
        size = output_shape(node)[axis]
        if size > 0 and size % count == 0:
            yield Layout(axis, in_runs=True)
            if size > count:
                yield Layout(axis, in_runs=False)


def _sizes(delta: Tensor | None, layout: Layout, count: int) -> Tensor:
    """How large each sample's part of `delta` is; NaN, which fits nothing, for unusual tensors."""
    if delta is None:
        return torch.zeros(count)
    if not delta.is_floating_point() or delta.layout != torch.strided:
        return torch.full((count,), torch.nan)
    parts = layout.split(widened(delta).abs(), count)
    return parts.sum(tuple(range(1, parts.ndim))).cpu().float()

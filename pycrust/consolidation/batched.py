"""Square each sample's gradient, from one backward pass over a whole batch."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge

from pycrust.consolidation import rules
from pycrust.consolidation.graph import deltas, leaves, walk
from pycrust.consolidation.terms import (
    Layout,
    Node,
    Site,
    Term,
    operand_shape,
    operation,
    output_shape,
)

Sums = Mapping[Tensor, Tensor]  # from a parameter to its sum of squared gradients

# Values of per-sample gradients in hand at once: within a CPU's cache, or enough to fill a GPU.
_CPU_BLOCK = 1 << 21
_DEVICE_BLOCK = 1 << 26
# Values in the output of an average layer, and of all layers together.
_CPU_LAYER = 1 << 20
_CPU_PASS = 1 << 26
_CPU_CALL = 1 << 16  # values that are worth a call of their own
_SAME_VALUES = ("View", "UnsafeView", "ReshapeAlias", "Squeeze", "Unsqueeze", "Clone", "Alias")


@dataclass(frozen=True)
class _Use:
    """A parameter's part in operand `slot` of `node`, through the nodes of `route`."""

    node: Node
    slot: int
    parameter: Tensor
    route: list[str]

    @property
    def is_view(self) -> bool:
        return self.route == ["T"] or all(name in _SAME_VALUES for name in self.route)

    def pull(self, gradients: Tensor) -> Tensor:
        """Turn gradients (b, ...) of the operand into those of the parameter."""
        if self.is_view:
            turned = gradients.reshape(-1, *self._shape).mT if self.route == ["T"] else gradients
            return turned.reshape(len(gradients), *self.parameter.shape)
        # A computed operand, such as a normalised weight or a slice: autograd knows the way.
        edge = GradientEdge(*self.node.next_functions[self.slot])
        pulled = [
            torch.autograd.grad([edge], self.parameter, [one], retain_graph=True, allow_unused=True)
            for one in gradients.reshape(-1, *self._shape)
        ]
        zero = gradients.new_zeros(()).expand_as(self.parameter)
        return torch.stack([zero if one is None else one.to_dense().to(zero) for (one,) in pulled])

    @property
    def _shape(self) -> tuple[int, ...]:
        return operand_shape(self.node, self.slot)


class Plan:
    """Every use of the parameters in `sums` on the way to `logits`.

    Attributes:
        complete: whether each use has a rule. If not, the batch cannot be done at once.
    """

    def __init__(self, logits: Tensor, layouts: Mapping[Node, Layout], sums: Sums) -> None:
        self._logits, self._layouts, self._sums = logits, layouts, sums
        self._uses: dict[Node, list[_Use]] = defaultdict(list)
        shared = {
            node: [slot for slot, axes in rules.shared_operands(node).items() if axis in axes]
            for node, (axis, _) in layouts.items()
        }
        reached = walk(logits.grad_fn, skipped=lambda node: shared.get(node, ()))
        self.complete = not any(leaf in sums for leaf in leaves(reached))
        for node in reached:
            for slot in shared.get(node, ()):
                below = walk(node.next_functions[slot][0])
                route = [name for name in map(operation, below) if name != "AccumulateGrad"]
                for leaf in leaves(below):
                    if leaf in sums:
                        self._uses[node].append(_Use(node, slot, leaf, route))
        self._counts = Counter(use.parameter for uses in self._uses.values() for use in uses)
        self._lowest = _lowest(reached, self._uses)

    def best_count(self) -> int:
        """The samples to take at once on a CPU: enough to outweigh the cost of each call."""
        sizes = [math.prod(output_shape(node)) // len(self._logits) for node in self._uses]
        return min(_CPU_LAYER * len(sizes), _CPU_PASS) // max(sum(sizes), 1)

    def add(self, direction: Tensor, *, again: bool) -> None:
        """Add the squared gradient of direction[n]·logits[n], for each sample n.

        Each operation is dealt with as the backward pass reaches it, while its gradient is in the
        cache. Unless it is needed `again`, the graph is freed on the way.
        """
        count = len(direction)
        waiting: dict[Tensor, list[tuple[_Use, Term]]] = defaultdict(list)

        def arrive(node: Node, outputs: Sequence[Tensor | None]) -> None:
            if outputs[0] is None:
                return
            site = Site(node, self._layouts[node], count, outputs[0])
            for use in self._uses[node]:
                terms = waiting[use.parameter]
                terms.append((use, rules.term(site, use.slot)))
                if use.is_view and self._counts[use.parameter] == 1:
                    _add_squares(self._sums[use.parameter], waiting.pop(use.parameter), count)

        with ExitStack() as hooks, torch.no_grad():
            for node in self._uses.keys() - self._lowest:
                hooks.enter_context(node.register_prehook(partial(arrive, node)))
            found = deltas(self._logits, direction, self._lowest, again=again)
            for node, delta in zip(self._lowest, found, strict=True):
                arrive(node, [delta])
            for parameter, terms in waiting.items():
                _add_squares(self._sums[parameter], terms, count)


def _lowest(nodes: list[Node], sites: Container[Node]) -> list[Node]:
    """The `sites` with no other under them. The backward pass runs all the rest to reach these."""
    lowest, leading = [], set()
    for node in sorted(nodes, key=lambda node: node._sequence_nr()):
        if any(below in leading for below, _ in node.next_functions):
            leading.add(node)
        elif node in sites:
            leading.add(node)
            lowest.append(node)
    return lowest


def _add_squares(total: Tensor, terms: list[tuple[_Use, Term]], count: int) -> None:
    (use, term), *others = terms
    if term.squares and use.is_view and not others:
        total += use.pull(term.squares()[None])[0]
        return
    size = max(1, total.numel(), *(part.size for _, part in terms))
    fitting = (_CPU_BLOCK if total.is_cpu else _DEVICE_BLOCK) // size
    step = 1 << max(fitting.bit_length() - 1, 0)  # a power of two divides evenly among threads
    for start in range(0, count, step):
        rows = slice(start, start + step)
        # A parameter's uses are added before squaring, since their cross terms count.
        gradients = use.pull(term.of(rows))
        for other, part in others:
            gradients = gradients + other.pull(part.of(rows))
        if total.is_cpu and total.numel() >= _CPU_CALL and gradients.is_contiguous():
            for gradient in gradients:  # one pass over them, in place of three
                total.addcmul_(gradient, gradient)
        else:
            total += (gradients * gradients).sum(0)

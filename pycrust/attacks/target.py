"""The model under attack, as a function from flat rows to logits and input gradients."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from pycrust._common.labels import class_numbers
from pycrust.models.borrowing import borrowed
from pycrust.models.reader import Reader
from pycrust.selection import checks

# From the logits, the points and their place among all rows, to the terms of each point's loss.
Loss = Callable[[Tensor, Tensor, slice], Tensor]


def log_odds(logits: Tensor, labels: Tensor) -> Tensor:
    """log((1 − p) / p) for the label's probability p.

    Cross-entropy is the softplus of this, so both rise together and their gradients point the same
    way. This one does not round to zero on a confident model, which would pass for robustness.
    """
    own = labels[:, None]
    return logits.scatter(1, own, -torch.inf).logsumexp(1) - logits.gather(1, own)[:, 0]


def log_odds_tangent(logits: Tensor, labels: Tensor) -> Tensor:
    """Linear in the logits, with the gradient of `log_odds`, which autograd is slow to derive."""
    own = labels[None]
    shares = logits.detach().T.scatter(0, own, -torch.inf).softmax(0)  # vectorised over samples
    return logits * shares.scatter_(0, own, -1).T


class Target:
    """Runs a model on samples like those of `x`, a batch at a time. Use it inside `attacking`.

    The labels `y` are checked on the first pass, which shows how many classes there are.

    Attributes:
        labels: `y` as class numbers, on the host.
    """

    def __init__(self, reader: Reader, x: Tensor, y: Tensor, batch_size: int | None = None) -> None:
        self._reader, self._shape, self.device = reader, x.shape[1:], reader.device
        self.labels = torch.from_numpy(class_numbers(y, None))
        self._unchecked: Tensor | None = y
        size = reader.batch_size if batch_size is None else batch_size
        self.batch_size = checks.integer(size, "batch_size", 1)

    def flat(self, x: Tensor) -> Tensor:
        """Samples as rows on the model's device, in at least single precision."""
        return x.to(self.device, torch.promote_types(x.dtype, torch.float32)).flatten(1)

    def batches(self, count: int) -> Iterator[slice]:
        return (slice(at, at + self.batch_size) for at in range(0, count, self.batch_size))

    def logits(self, points: Tensor) -> Tensor:
        with torch.no_grad():
            return _joined([self._logits(points[rows]) for rows in self.batches(len(points))])

    def traced(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """One batch as a leaf of the graph, and its logits."""
        leaf = points.detach().requires_grad_()
        return leaf, self._logits(leaf)

    def gradient(self, points: Tensor, loss: Loss) -> tuple[Tensor, Tensor]:
        """The logits, and each point's gradient of its own loss."""
        logits, gradients = [], []
        for rows in self.batches(len(points)):
            leaf, scores = self.traced(points[rows])
            gradients.append(slope(loss(scores, leaf, rows), leaf))
            logits.append(scores.detach())
        return _joined(logits), _joined(gradients)

    def _logits(self, points: Tensor) -> Tensor:
        logits = self._reader.logits(points.reshape(-1, *self._shape))
        if self._unchecked is not None:
            class_numbers(self._unchecked, logits.shape[1])
            self._unchecked = None
        return logits.to(points.dtype)


def slope(values: Tensor, leaf: Tensor, *, again: bool = False) -> Tensor:
    """The gradient of each of `values` at its own row of `leaf`; `again` keeps the graph."""
    gradient = None
    if values.requires_grad:
        (gradient,) = torch.autograd.grad(values.sum(), leaf, retain_graph=again, allow_unused=True)
    if gradient is None:
        raise ValueError(
            "model must be differentiable in its input, but no gradient reaches x; "
            "look for no_grad, detach or a cast to integers in its forward"
        )
    return gradient.nan_to_num(0)


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def refuse_nan(logits: Tensor) -> None:
    if math.isnan(logits.amax()):
        raise ValueError("model must give numbers, but its output holds NaN")


def misclassified(logits: Tensor, labels: Tensor) -> Tensor:
    refuse_nan(logits)
    return logits.argmax(1) != labels


@contextmanager
def attacking(model: nn.Module, seed: int | None = None) -> Iterator[nn.Module]:
    """Borrow `model` with autograd on, whatever mode the caller is in."""
    with ExitStack() as stack:
        network = stack.enter_context(borrowed(model, seed=seed))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        if any(isinstance(module, nn.RNNBase) for module in network.modules()):
            off: Any = torch.backends.cudnn.flags(enabled=False)  # no backward pass in eval mode
            stack.enter_context(off)
        yield network

"""A classifier of one tensor as a function to logits, whatever form its output takes."""

from collections.abc import Callable
from itertools import chain

import torch
from torch import Tensor, nn

from pycrust.models.batches import Batch, first_weight, placed
from pycrust.models.channels import Channels
from pycrust.models.head import Head, Reading, with_two_classes

_CPU_VALUES = 1 << 17  # in a batch on a CPU, where activations should stay in the cache
_DENSE_VALUES = 1 << 20  # in the widest layer of a network that has only dense ones
_GPU_VALUES = 1 << 23


class Reader:
    """Runs an unwrapped `model` on its own device and in its own precision.

    A plain (b, C) output needs no head, so ensembles work too. A model without
    parameters follows `example`.
    """

    def __init__(self, model: nn.Module, example: Tensor, head: str | nn.Module | None) -> None:
        self._like = like = first_weight(model, example)
        self.model, self.device = model, like.device
        self._head = None if head is None else Head(model, head)
        self._gives_probabilities: bool | None = None
        self._channels = Channels(last=example.ndim == 4 and like.is_cpu)
        self.batch_size = _batch_size(model, example, like.is_cpu)

    def logits(self, x: Tensor) -> Tensor:
        """(b, C). Probabilities become their logarithms, and a single logit z becomes (0, z)."""
        if self._head is None:
            output = self._run(lambda batch: batch.run(self.model), x)
            output = getattr(output, "logits", output)
            if isinstance(output, Tensor) and output.ndim == 2 and output.shape[1] > 1:
                return self._as_logits(output)
        return self.read(x)[1]

    def read(self, x: Tensor) -> Reading:
        """The last layer's input (b, D) and the logits (b, C)."""
        head = self._head = self._head or Head(self.model)
        if head.is_linear is None and torch.is_grad_enabled():
            with torch.no_grad():  # the search for the head needs no graph
                self._run(head.read, x)
        features, logits = self._run(head.read, x)
        return features, with_two_classes(logits)

    def _run[T](self, function: Callable[[Batch], T], x: Tensor) -> T:
        # Always on a copy, since a model may work in place.
        return self._channels.run(lambda copy: function(Batch.of(copy(placed(x, self._like)))))

    def _as_logits(self, output: Tensor) -> Tensor:
        kind = torch.finfo(output.dtype)
        if self._gives_probabilities is None:
            whole = (output.sum(1) - 1).abs() < max(1e-5, 4 * kind.eps)
            self._gives_probabilities = bool(whole.all() and (output >= 0).all())
        return (output + kind.tiny).log() if self._gives_probabilities else output


def _batch_size(model: nn.Module, example: Tensor, on_cpu: bool) -> int:
    """Dense layers show how wide their activations are. Others are judged by their input."""
    width = example.shape[1:].numel()
    shapes = [weight.shape for weight in model.parameters() if not nn.parameter.is_lazy(weight)]
    if example.ndim == 2 and example.is_floating_point() and max(map(len, shapes), default=0) == 2:
        size = (_DENSE_VALUES if on_cpu else _GPU_VALUES) // max(width, *chain(*shapes))
    else:
        size = min((_CPU_VALUES if on_cpu else _GPU_VALUES) // width, 1024)
    return max(size // 8 * 8, 8)

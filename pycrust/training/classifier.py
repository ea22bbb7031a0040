"""A user's model as a function from inputs to logits, with a head that can grow."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pycrust._common.labels import class_numbers, doubt
from pycrust.models.batches import Batch, batches, placed
from pycrust.models.borrowing import borrowed
from pycrust.models.head import Head
from pycrust.models.samples import as_samples
from pycrust.selection.arrays import Ints

MOST_CLASSES = 100_000
_READ_VALUES = 1 << 18  # in one inference batch on a CPU, so that it stays in the cache


class Classifier:
    """`model`, which takes one tensor, and its last layer: the one that `head` names, or else the
    one found on the first inputs that are read.
    """

    def __init__(self, model: nn.Module, head: str | nn.Module | None = None) -> None:
        self._head = Head(model, head)
        self.model = self._head.model
        self._returns_logits: bool | None = None
        if next(self.model.parameters(), None) is None:
            raise ValueError("model must have parameters to train, got none")

    @property
    def _like(self) -> Tensor:
        return next(self.model.parameters())  # afresh, since its owner may move the model

    @property
    def layers(self) -> list[Any]:
        """The head; two layers in a distilled model, and none until it has been found."""
        return self._head.layers

    @property
    def weight(self) -> Tensor | None:
        """A copy of the head's (C, D) matrix, if it is linear."""
        return self._head.weight

    def head_parameters(self) -> list[Tensor]:
        return [parameter for layer in self.layers for parameter in layer.parameters()]

    def body_parameters(self) -> list[nn.Parameter]:
        """The trainable parameters outside the head."""
        head = set(self.head_parameters())
        return [p for p in self.model.parameters() if p.requires_grad and p not in head]

    def place(self, x: Tensor) -> Tensor:
        """`x` on the model's device and, if it is floating, in the model's precision."""
        return placed(x, self._like)

    def logits(self, x: Tensor) -> Tensor:
        """The differentiable (b, C) logits of placed inputs, whatever form the model returns."""
        if self._returns_logits:
            output = self.model(x)
            if isinstance(output, Tensor):
                return output
            self._returns_logits = False  # as in Inception, which returns more in train mode
        return self._head.read(Batch.of(x))[1]

    def read(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The head's inputs (n, D) and logits (n, C) in eval mode, as float32 on the host."""
        size = max(8, _READ_VALUES // x[0].numel()) if self._like.is_cpu else 256
        with borrowed(self.model), torch.no_grad():
            if self._returns_logits is None:
                self._probe(x[:2])
            parts = [self._head.read(Batch.of(self._own(part))) for part in x.split(size)]
        features, logits = (torch.cat(column).float().cpu() for column in zip(*parts, strict=True))
        return features, logits

    def grow(self, x: Tensor, classes: int) -> int:
        """Give the head at least `classes` outputs, and return how many it has.

        Old rows stay as they are. A new one starts at the mean of the old ones, where it takes
        no sample from them. `x` holds inputs that the model can be tried on.
        """
        present = self.read(x[:2])[1].shape[1]
        if classes <= present:
            return present
        # A weight that is computed, as under weight norm, is no parameter of the layer's own.
        weights = [dict(one.named_parameters(recurse=False)).get("weight") for one in self.layers]
        refusal = f"data has class {classes - 1}, but the model has {present} outputs, and its head"
        for weight in weights:
            if weight is None or not self._head.is_linear:
                raise ValueError(f"{refusal} cannot grow because it is not a plain linear layer")
            if not weight.requires_grad:
                raise ValueError(f"{refusal} is frozen, so a new output could never learn")
        for layer in self.layers:
            _resize(layer, classes)
        return classes

    def restore(self, state: Mapping[str, Tensor], head: list[str]) -> None:
        """Load a state dict in which the layers named in `head` may have another size.

        Raises ValueError, with the model untouched, if the state is another network's.
        """
        own = self.model.state_dict()
        resizable = {f"{name}.{kind}".lstrip(".") for name in head for kind in ("weight", "bias")}
        for name in sorted(own.keys() | state.keys()):
            if name not in own or name not in state:
                raise ValueError(f"{name} is only in the {'model' if name in own else 'file'}")
            start = int(name in resizable)
            lazy = nn.parameter.is_lazy(own[name])
            if not lazy and own[name].shape[start:] != state[name].shape[start:]:
                raise ValueError(
                    f"{name} is {tuple(state[name].shape)} in the file "
                    f"and {tuple(own[name].shape)} in the model"
                )
        for name in head:
            layer, key = self.model.get_submodule(name), f"{name}.weight".lstrip(".")
            if key in own and not nn.parameter.is_lazy(own[key]):
                _resize(layer, len(state[key]))
        self.model.load_state_dict(state)

    def head_names(self) -> list[str]:
        return [name for name, module in self.model.named_modules() if module in self.layers]

    def _own(self, x: Tensor) -> Tensor:
        moved = self.place(x)
        return moved.clone() if moved is x else moved  # a model may work in place

    def _probe(self, x: Tensor) -> None:
        logits, output = self._head.read(Batch.of(self._own(x)))[1], self.model(self._own(x))
        self._returns_logits = isinstance(output, Tensor) and output.equal(logits)


def gather(model: nn.Module, data: Any, seed: int) -> tuple[Tensor, Tensor]:
    """All the inputs and class numbers of a Dataset, a DataLoader or a pair, on the host."""
    inputs, labels, row = [], [], 0
    with borrowed(model, seed=seed) as network:
        for batch in batches(network, as_samples(data)):
            given = [*batch.args, *batch.kwargs.values()]
            if len(given) != 1 or not isinstance(given[0], Tensor):
                kinds = ", ".join(type(part).__name__ for part in given)
                raise TypeError(f"data: a sample's input must be one tensor, got {kinds}")
            inputs.append(_finite(given[0].detach().cpu(), row))
            rows = range(row, row := row + len(inputs[-1]))
            labels.append(class_numbers(batch.labels, None, rows=rows))
    shapes = sorted({tuple(part.shape[1:]) for part in inputs})
    if len(shapes) != 1:
        raise ValueError(f"data must hold samples of one shape, got {shapes[:3] or 'none'}")
    return torch.cat(inputs), _as_classes(np.concatenate(labels))


def _finite(x: Tensor, first_row: int) -> Tensor:
    # NaN and infinity show in the extremes, which are far quicker to find than a mask.
    if x.is_floating_point() and not torch.stack(x.aminmax()).isfinite().all():
        row = first_row + int(x.isfinite().logical_not().nonzero()[0, 0])
        raise ValueError(f"data must be finite, but row {row} holds NaN or infinity")
    return x


def _as_classes(labels: Ints) -> Tensor:
    """A head grows to fit its labels, so nothing else would stop a regression target."""
    if found := doubt(*np.unique(labels, return_counts=True), whole=False):
        raise ValueError(f"labels {found}. If each value is a class, number them from 0")
    return torch.from_numpy(class_numbers(labels, MOST_CLASSES))


def _resize(layer: Any, classes: int) -> None:
    """Cut or extend a linear or convolutional layer to `classes` outputs."""
    if len(layer.weight) == classes:
        return
    for name, parameter in list(layer.named_parameters(recurse=False)):
        old = parameter.detach()[:classes]
        new = old.mean(0).expand(classes - len(old), *old.shape[1:])
        setattr(layer, name, nn.Parameter(torch.cat([old, new]), parameter.requires_grad))
    setattr(layer, "out_features" if isinstance(layer, nn.Linear) else "out_channels", classes)

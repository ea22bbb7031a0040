"""GEM and A-GEM: turn each gradient so that it does not raise the loss on remembered samples."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pycrust.consolidation.anchor import check_version, entries
from pycrust.consolidation.terms import widened
from pycrust.models.arguments import amount
from pycrust.models.batches import class_tensor
from pycrust.models.head import with_two_classes
from pycrust.selection import checks
from pycrust.selection.arrays import Doubles
from pycrust.training.classifier import Classifier, gather
from pycrust.training.loop import Part

_VERSION = 1
_RIDGE = 1e-3
_COLUMNS = 1 << 18  # of the gradients in double precision at once

Augment = Callable[[Tensor], Tensor] | None
Task = tuple[Tensor, Tensor]


class _Episodic(Part, ABC):
    """A memory of earlier tasks, and the step that compares gradients with theirs."""

    def __init__(self, model: nn.Module, augment: Augment, head: str | nn.Module | None) -> None:
        self._classifier, self._augment = Classifier(model, head), augment
        parallel = (
            m for m in model.modules() if isinstance(m, nn.parallel.DistributedDataParallel)
        )
        self._group = next((wrapper.process_group for wrapper in parallel), None)
        self._tasks: list[Task] = []

    def remember(self, data: Any) -> None:
        """Keep all of `data` on the host, as the memory of one task."""
        self._tasks.append(self._checked(*gather(self._classifier.model, data, len(self._tasks))))

    def before_step(self) -> None:
        """Project `.grad`. Call it between the backward pass and the optimiser's step."""
        if not self._tasks:
            return
        parameters = [p for p in self._classifier.model.parameters() if p.requires_grad]
        if all(parameter.grad is None for parameter in parameters):
            raise RuntimeError("before_step needs the gradients: call it after backward()")
        past = torch.stack([self._gradient(*batch, parameters) for batch in self._batches()])
        if self._group is not None:  # every rank has to take the same step
            torch.distributed.all_reduce(past, group=self._group)
            past /= self._group.size()
        present = _flat([parameter.grad for parameter in parameters], parameters)
        agreement = past @ present
        if not (agreement < 0).any():
            return
        present.addmv_(past.T, self._weights(past, agreement))
        parts = present.split([parameter.numel() for parameter in parameters])
        for parameter, part in zip(parameters, parts, strict=True):
            if parameter.grad is None or parameter.grad.is_sparse:
                parameter.grad = torch.empty_like(parameter)
            parameter.grad.copy_(part.view_as(parameter))

    def state_dict(self) -> dict[str, Tensor]:
        """The memory, as a flat dict of tensors."""
        state = {"version": torch.tensor(_VERSION)}
        for number, (x, y) in enumerate(self._tasks):
            state |= {f"x.{number}": x.clone(), f"y.{number}": y.clone()}
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Take up a `state_dict`, once the model has an output for each class in it."""
        check_version(state, _VERSION)
        x, y = entries(state, "x"), entries(state, "y")
        tasks = [str(number) for number in range(len(x))]
        if not set(tasks) == set(x) == set(y) or len(state) != 2 * len(tasks) + 1:
            raise ValueError("state is damaged or not a memory: it must hold x and y for each task")
        self._tasks = [self._checked(x[task].cpu(), y[task].cpu()) for task in tasks]

    def _checked(self, x: Tensor, y: Tensor) -> Task:
        return x, class_tensor(y, max(self._classifier.read(x[:2])[1].shape[1], 2))

    def _gradient(self, x: Tensor, y: Tensor, parameters: list[Any]) -> Tensor:
        if len(x) == 1:  # BatchNorm needs two
            x, y = torch.cat([x, x]), y.repeat(2)
        x, y = self._classifier.place(x.clone()), self._classifier.place(y)
        with torch.enable_grad():
            logits = self._classifier.logits(x if self._augment is None else self._augment(x))
            loss = functional.cross_entropy(with_two_classes(logits), y)
        return _flat(torch.autograd.grad(loss, parameters, allow_unused=True), parameters)

    @abstractmethod
    def _batches(self) -> Iterator[Task]:
        """The samples behind each constraint."""

    @abstractmethod
    def _weights(self, past: Tensor, agreement: Tensor) -> Tensor:
        """How much of each of the gradients `past` to add."""


class GEM(_Episodic):
    """Gradient episodic memory (Lopez-Paz and Ranzato 2017): one constraint for each past task.

    A step costs one more forward and backward pass for each task, over all of its memory, in
    whatever mode the model is in.

    Args:
        model: a classifier that takes one tensor, also compiled or wrapped by DDP.
        margin: once any constraint is broken, the least of each task's gradient that is added.
        augment: a function from a batch of remembered inputs to the batch to use.
        head: the last layer or its name, where it cannot be found by watching the model run.
    """

    def __init__(
        self,
        model: nn.Module,
        margin: float = 0.5,
        *,
        augment: Augment = None,
        head: str | nn.Module | None = None,
    ) -> None:
        super().__init__(model, augment, head)
        self.margin = amount(margin, "margin")

    def _batches(self) -> Iterator[Task]:
        return iter(self._tasks)

    def _weights(self, past: Tensor, agreement: Tensor) -> Tensor:
        gram = _RIDGE * np.eye(len(past))
        for columns in map(Tensor.double, past.split(_COLUMNS, 1)):
            gram += (columns @ columns.T).cpu().numpy()
        slope = agreement.cpu().numpy() + self.margin * gram.sum(1)
        return torch.from_numpy(self.margin + non_negative_minimum(gram, slope)).to(past)


class AGEM(_Episodic):
    """Averaged GEM (Chaudhry et al. 2019): one constraint, from a draw over all past tasks.

    Args:
        model, augment, head: as for `GEM`.
        batch_size: the samples in a draw, which comes from torch's global generator.
    """

    def __init__(
        self,
        model: nn.Module,
        batch_size: int = 64,
        *,
        augment: Augment = None,
        head: str | nn.Module | None = None,
    ) -> None:
        super().__init__(model, augment, head)
        self.batch_size = checks.integer(batch_size, "batch_size", 1)

    def _batches(self) -> Iterator[Task]:
        sizes = [len(y) for _, y in self._tasks]
        drawn = (torch.randperm(sum(sizes)) < self.batch_size).split(sizes)
        parts = [(x[rows], y[rows]) for (x, y), rows in zip(self._tasks, drawn, strict=True)]
        x, y = (torch.cat(column) for column in zip(*parts, strict=True))
        yield x, y

    def _weights(self, past: Tensor, agreement: Tensor) -> Tensor:
        return -agreement / past.square().sum(1).clamp(min=torch.finfo(past.dtype).tiny)


def non_negative_minimum(gram: Doubles, slope: Doubles) -> Doubles:
    """The u ≥ 0 with the least ½·uᵀ·gram·u + slopeᵀ·u, for a positive definite `gram`.

    Murty's pivoting: free or fix the first variable that is on the wrong side, until none is.
    """
    free, seen = np.zeros(len(slope), bool), set()
    u = np.zeros(len(slope))
    while free.tobytes() not in seen:  # a set comes up again at the optimum, or within rounding
        seen.add(free.tobytes())
        u[:] = 0
        u[free] = np.linalg.solve(gram[np.ix_(free, free)], -slope[free])
        free[np.flatnonzero(np.where(free, u, gram @ u + slope) < 0)[:1]] ^= True
    return np.maximum(u, 0)


def _flat(gradients: Any, parameters: list[Any]) -> Tensor:
    parts = (
        torch.zeros_like(parameter) if gradient is None else gradient.to_dense()
        for gradient, parameter in zip(gradients, parameters, strict=True)
    )
    return torch.cat([widened(part.detach()).flatten() for part in parts])

"""The training loop. A method supplies batches and a loss, and may plug parts into each step."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from pycrust.locks import model_lock
from pycrust.models.arguments import amount
from pycrust.selection.arrays import Ints
from pycrust.training.adam import Adam

_WARM_UP = 0.05  # of a phase, under the cosine schedule


@dataclass(frozen=True)
class Optimiser:
    """Adam and its schedule.

    Attributes:
        rate: the peak learning rate.
        head_rate: that of the last layer, if it differs.
        weight_decay, decoupled: AdamW's decay or, if not `decoupled`, Adam's L2 term.
        decay: the factor on the rate after each epoch; None for a warm-up and then a cosine.
    """

    rate: float = 1e-3
    head_rate: float | None = None
    weight_decay: float = 0.0
    decoupled: bool = True
    decay: float | None = None

    def __post_init__(self) -> None:
        for name in ("rate", "head_rate", "weight_decay", "decay"):
            if (value := getattr(self, name)) is None:
                continue
            if name != "weight_decay" and not value > 0:
                raise ValueError(f"{name} must be a positive number, got {value}")
            object.__setattr__(self, name, amount(value, name))  # a plain float, for JSON

    def factor(self, epoch: float, epochs: int) -> float:
        """What the rates are multiplied by, `epoch` epochs into a phase of `epochs`."""
        if self.decay is not None:
            return self.decay ** int(epoch)
        done = epoch / epochs
        return min(done / _WARM_UP, 1) * (1 + math.cos(math.pi * done)) / 2


class Part:
    """Something that takes part in every step. Override what you need."""

    def penalty(self) -> Tensor | float:
        """A term to add to the loss."""
        return 0.0

    def before_step(self) -> None:
        """Called with the gradients in `.grad`, which it may change."""

    def after_step(self) -> None:
        """Called once the parameters have moved."""


class Trainer:
    """One phase of training: a fresh optimiser, scheduled over `epochs` calls of `epoch`.

    `head` holds the parameters that take `optimiser.head_rate`; `tick` hears of each epoch's end.
    """

    def __init__(
        self,
        model: nn.Module,
        optimiser: Optimiser,
        epochs: int,
        *,
        head: Iterable[Tensor] = (),
        parts: Sequence[Part] = (),
        tick: Callable[[], object] = lambda: None,
    ) -> None:
        self._model, self._optimiser, self._epochs = model, optimiser, epochs
        self._parts, self._tick, self._done = parts, tick, 0
        last = set(head)
        self._trainable = [p for p in model.parameters() if p.requires_grad]
        if not self._trainable:
            raise ValueError("model must have a parameter that requires grad, got none")
        groups: dict[float, list[Tensor]] = {}
        for parameter in self._trainable:
            peak = (parameter in last and optimiser.head_rate) or optimiser.rate
            groups.setdefault(peak, []).append(parameter)
        self._adams = {
            peak: Adam(group, optimiser.weight_decay, optimiser.decoupled)
            for peak, group in groups.items()
        }

    def epoch[B](self, batches: Sequence[B], loss: Callable[[B], Tensor]) -> float:
        """Take one step on each batch, and return the mean loss.

        A model in eval mode trains in train mode and is handed back in eval mode. One in train
        mode keeps the submodules that its owner has put in eval mode, such as frozen BatchNorm.
        """
        total: Any = 0.0
        with _training(self._model):
            for step, batch in enumerate(batches):
                now = self._done + (step + 0.5) / len(batches)
                total = total + self._step(loss(batch), self._optimiser.factor(now, self._epochs))
        self._done += 1
        mean = float(total) / max(len(batches), 1)  # the epoch's only wait for a GPU
        if not math.isfinite(mean):
            raise ValueError(
                f"training diverged: the loss was {mean} in epoch {self._done}; "
                "scale the inputs or lower the learning rate"
            )
        self._tick()
        return mean

    def _step(self, loss: Tensor, factor: float) -> Tensor:
        sum((part.penalty() for part in self._parts), loss).backward()  # type: ignore[union-attr]
        for part in self._parts:
            part.before_step()
        for peak, adam in self._adams.items():
            adam.step(peak * factor)
        for part in self._parts:
            part.after_step()
        for parameter in self._trainable:
            parameter.grad = None
        return loss.detach().float()


def draw(weights: ArrayLike, steps: int, size: int, random: np.random.Generator) -> list[Ints]:
    """`steps` batches of `size` row numbers, each row in proportion to its weight.

    The draw is systematic: a row comes up within one of its expected count, so that equal weights
    make a plain shuffle. Batches are always full, which BatchNorm needs.
    """
    shares = np.asarray(weights, np.float64)
    order = random.permutation(np.flatnonzero(shares))
    ends = np.cumsum(shares[order])
    points = (np.arange(steps * size) + random.random()) * (ends[-1] / (steps * size))
    rows = order[np.searchsorted(ends[:-1], points, side="right")]
    return list(random.permutation(rows).reshape(steps, size))


@contextmanager
def seeded(model: nn.Module, seed: int) -> Iterator[None]:
    """Seed torch for dropout and augmentation, and hand its random state back afterwards."""
    devices = list({p.device for p in model.parameters() if p.device.type != "cpu"})
    kind = devices[0].type if devices else "cuda"
    with model_lock(), torch.random.fork_rng(devices, device_type=kind):
        torch.default_generator.manual_seed(seed)
        for device in devices:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield


@contextmanager
def _training(model: nn.Module) -> Iterator[None]:
    was_training = model.training
    if not was_training:
        model.train()
    model.zero_grad()
    try:
        with torch.enable_grad():
            yield
    finally:
        if not was_training:
            model.eval()

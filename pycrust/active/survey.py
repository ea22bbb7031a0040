"""What a model makes of the pool: the readings that the strategies choose from."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pycrust import _core
from pycrust.active.pool import Pool
from pycrust.models.reader import Reader
from pycrust.selection.arrays import Ints
from pycrust.selection.progress import Progress
from pycrust.selection.run import Run

_PASSES, _DROPOUT = 10, 0.1
_WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout)


def entropy(probabilities: Tensor) -> Tensor:
    floor = torch.finfo(probabilities.dtype).tiny  # torch's own `entr` is not vectorised
    return probabilities.clamp(min=floor).log_().mul_(probabilities).sum(-1).neg_()


def gap(probabilities: Tensor) -> Tensor:
    """The margin between the two likeliest classes."""
    return -probabilities.topk(2).values.diff()[:, 0]


def softmax(logits: Tensor) -> Tensor:
    """On the host and in double precision, where confident samples still differ."""
    return logits.cpu().double().softmax(-1)


@dataclass(frozen=True)
class Survey:
    """A borrowed model and a pool. A strategy picks among `free`, and returns places in it."""

    reader: Reader
    pool: Pool
    free: Ints
    taken: Ints
    batch_size: int
    run: Run
    progress: Progress

    def scores(self, score: Callable[[Tensor], tuple[Tensor, ...]]) -> list[Tensor]:
        """`score` of the free samples' probabilities, which are held a batch at a time."""
        return self._over(self.free, lambda x: score(softmax(self.reader.logits(x))))

    def dropout_entropies(self) -> list[Tensor]:
        """Over passes with dropout: the entropy of the mean, and the mean of the entropies."""

        def both(x: Tensor) -> tuple[Tensor, Tensor]:
            passes = softmax(torch.stack([self.reader.logits(x) for _ in range(_PASSES)]))
            return entropy(passes.mean(0)), entropy(passes).mean(0)

        with _dropping(self.reader.model):
            return self._over(self.free, both)

    def features(self, *, with_taken: bool = False, any_model: bool = False) -> list[Tensor]:
        """The last layer's inputs and logits, where the engine can reach them; free rows first.

        With `any_model`, probabilities stand in for the inputs where there is no one last layer,
        as in an ensemble.
        """
        rows = np.concatenate([self.free, self.taken]) if with_taken else self.free
        device = self.reader.device if _core.with_cuda else "cpu"
        headless = any_model and not self._has_head()

        def read(x: Tensor) -> tuple[Tensor, ...]:
            if headless:
                logits = self.reader.logits(x)
                parts = logits.softmax(1), logits
            else:
                parts = self.reader.read(x)
            return tuple(part.to(device, torch.float32) for part in parts)

        return self._over(rows, read)

    def _has_head(self) -> bool:
        """Asked of a copy of the reader, which would remember the search. Other faults recur."""
        try:
            copy(self.reader).read(self.pool.read(self.free[:8]))
        except ValueError:
            return False
        return True

    def _over(self, rows: Ints, read: Callable[[Tensor], tuple[Tensor, ...]]) -> list[Tensor]:
        columns: list[Tensor] = []
        done = 0
        with self.progress.stage("running the model", len(rows)) as poll:
            for x in self.pool.batches(rows, self.batch_size):
                parts = read(x)
                columns = columns or [p.new_empty((len(rows), *p.shape[1:])) for p in parts]
                for column, part in zip(columns, parts, strict=True):
                    column[done : done + len(x)] = part
                done += len(x)
                if poll:
                    poll(done)
        for column in columns:
            if (bad := column.reshape(len(rows), -1).sum(1).isnan().nonzero()).numel():
                raise ValueError(
                    f"the model's output holds NaN or infinity for sample {rows[int(bad[0])]}"
                )
        return columns


@contextmanager
def _dropping(model: nn.Module) -> Iterator[None]:
    """Switch on the model's own dropout, or else put some before each layer but the first."""

    def switch_on(layer: nn.Module, _args: Any) -> None:
        layer.training = True  # in a hook, which also keeps transformers off their fused path

    def drop(_layer: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(functional.dropout(x, _DROPOUT) for x in args)

    own = [m for m in model.modules() if isinstance(m, _DROPOUTS) and m.p > 0]
    weighted = [m for m in model.modules() if isinstance(m, _WEIGHTED)]
    if not own and not weighted:
        raise ValueError("model must have a dropout, linear or convolutional layer to sample with")
    with ExitStack() as hooks:
        for layer in own or weighted[1:] or weighted:
            hooks.enter_context(layer.register_forward_pre_hook(switch_on if own else drop))
        yield

"""The diagonal of the Fisher information, exact for each sample."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pycrust.consolidation.batched import Plan, Sums
from pycrust.consolidation.graph import PROBE_SAMPLES, Surveyor, walk
from pycrust.consolidation.reading import RowReader, Take, windows
from pycrust.consolidation.terms import Node, operation, widened
from pycrust.models.batches import class_tensor
from pycrust.models.borrowing import borrowed
from pycrust.models.samples import as_samples, is_array
from pycrust.selection import checks
from pycrust.selection.progress import Progress

KINDS = ("empirical", "true", "sampled")
_SAVES_LAZILY = "the model has hooks on its saved tensors"


def fisher_diagonal(
    model: nn.Module,
    data: Any,
    kind: str = "empirical",
    *,
    frozen: bool = False,
    head: str | nn.Module | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> dict[str, Tensor]:
    """Return {parameter name: mean over samples of the squared gradient of log p(y | x)}.

    Each sample's gradient is squared on its own, in eval mode, so the batch size does not change
    the result. It costs about one training epoch, and the memory of one batch. A model with an
    operation that has no batched rule, such as instance norm, runs one sample at a time, and is as
    exact. The model and the global random state are left as they were.

    Args:
        model: any classifier, also compiled or wrapped by DDP or Opacus; names are those of the
            network inside. A single logit z is read as the two classes (0, z).
        data: a Dataset, a DataLoader or a pair (x, y); or x alone, unless `kind` is "empirical".
        kind: "empirical" takes y from the data. "true" takes the expectation over the model's own
            p(y | x), with one backward pass per class. "sampled" draws one y from it.
        frozen: True to include the parameters that do not require grad.
        head: the last layer or its name, where the logits cannot be told from the model's output.
        batch_size: the most samples in one pass; by default the DataLoader's, or else 128.
        seed: fixes the draws of "sampled" and the data set's random augmentations.
        progress: True for a bar on standard error.

    Returns:
        Tensors of each parameter's shape and device, in its precision but at least float32.
    """
    kind, seed = checks.one_of(kind, "kind", KINDS), checks.integer(seed, "seed", 0)
    frozen = checks.flag(frozen, "frozen")
    bar = progress is not None and checks.flag(progress, "progress")
    if kind != "empirical" and is_array(data):
        data = data, torch.zeros(data.shape[:1], dtype=torch.int64)
    samples = as_samples(data, batch_size)
    # Once glibc has freed a block this large, it keeps the activations' pages between batches.
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")
    stage = Progress(bar).stage("Fisher information", samples.count or 0)
    with torch.inference_mode(False), borrowed(model, seed=seed) as network, stage as poll:
        parameters = _parameters(network, frozen)
        sums = {p: torch.zeros_like(widened(p.detach())) for p in parameters.values()}
        squares = _Squares(RowReader(network, head), sums, kind, seed)
        with _differentiable(network, sums):
            for count, take in windows(network, samples):
                squares.add(count, take)
                if poll:
                    poll(squares.done)
    if squares.done == 0:
        raise ValueError("data must hold at least one sample, got none")
    for name, parameter in parameters.items():
        if not sums[parameter].div_(squares.done).sum().isfinite():
            raise ValueError(f"the gradient of {name} is NaN or too large to square on this data")
    return {name: sums[parameter] for name, parameter in parameters.items()}


def _parameters(network: nn.Module, frozen: bool) -> dict[str, Tensor]:
    chosen: dict[str, Tensor] = {
        name: parameter
        for name, parameter in network.named_parameters()
        if parameter.requires_grad or (frozen and parameter.is_floating_point())
    }
    if not chosen:
        raise ValueError(
            "model must have a parameter that requires grad, got none; frozen=True takes the others"
        )
    for name, parameter in chosen.items():
        if nn.parameter.is_lazy(parameter):
            raise ValueError(f"model: {name} has no shape yet; run the model once first")
        if parameter.is_inference():
            raise ValueError(f"model: {name} was made in inference mode, so it has no gradient")
        if parameter.is_complex():
            raise TypeError(f"model: parameters must be real, got {name} of {parameter.dtype}")
    return chosen


@contextmanager
def _differentiable(network: nn.Module, sums: Sums) -> Iterator[None]:
    """Plain autograd in the model's own precision, whatever the caller has set up."""
    with ExitStack() as stack:
        stack.enter_context(torch.enable_grad())
        for device in {parameter.device.type for parameter in sums}:
            stack.enter_context(torch.autocast(device, enabled=False))
        for parameter in sums:
            parameter.requires_grad = True  # `borrowed` sets it back
        _drop_caches(network)
        stack.callback(_drop_caches, network)
        for module in network.modules():
            # Opacus's backward hooks expect a training step, and would count this pass as one.
            if hooks := getattr(module, "_backward_hooks", None):
                stack.callback(hooks.update, hooks.copy())
                hooks.clear()
        if any(isinstance(module, nn.RNNBase) for module in network.modules()):
            # cuDNN differentiates a recurrent layer only in train mode.
            stack.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
            torch.backends.cudnn.enabled = False
        yield


def _drop_caches(network: nn.Module) -> None:
    """In eval mode, some layers keep tensors made from parameters, until train() runs."""
    network.train()
    network.eval()


class _Squares:
    """Adds each sample's squared gradients to `sums`, as many samples at once as is exact."""

    def __init__(self, reader: RowReader, sums: Sums, kind: str, seed: int) -> None:
        self._read, self._sums, self._kind = reader, sums, kind
        self._random, self._surveyor = np.random.default_rng(seed), Surveyor()
        self._step = PROBE_SAMPLES
        self._is_checked = False
        self.done = 0

    def add(self, count: int, take: Take) -> None:
        start = 0
        while left := count - start:
            rows = range(start, start + min(left, self._step))
            if len(rows) == 1:
                self._add_one(take, rows)
            elif not self._add_many(take, rows):
                self._step = 1
                continue
            start += len(rows)
            self.done += len(rows)

    def _add_many(self, take: Take, rows: Sequence[int]) -> bool:
        try:
            # Checkpointing hands out each saved tensor once, and the rules need them too.
            with torch.autograd.graph.disable_saved_tensors_hooks(_SAVES_LAZILY):
                logits, labels = self._logits(take, rows)
        except RuntimeError as error:
            if _SAVES_LAZILY not in str(error):
                raise
            return False
        if not self._is_checked and self._mixes_samples(take, rows, logits):
            return False
        self._is_checked = True
        plan = Plan(logits, self._surveyor.layouts(logits, _nodes(logits)), self._sums)
        if not plan.complete:
            return False
        for direction in self._directions(logits, labels):
            plan.add(direction, again=self._kind == "true")
        fitting = plan.best_count() if logits.is_cpu else sys.maxsize
        self._step = max(fitting // PROBE_SAMPLES, 1) * PROBE_SAMPLES
        return True

    def _add_one(self, take: Take, rows: Sequence[int]) -> None:
        logits, labels = self._logits(take, rows)
        if self.done == 0:
            _nodes(logits)
        for direction in self._directions(logits, labels):
            gradients = torch.autograd.grad(
                logits, list(self._sums), direction, retain_graph=True, allow_unused=True
            )
            for total, gradient in zip(self._sums.values(), gradients, strict=True):
                if gradient is not None:
                    dense = gradient.to_dense()
                    total.addcmul_(dense, dense)

    def _logits(self, take: Take, rows: Sequence[int]) -> tuple[Tensor, Tensor]:
        logits, labels = self._read(take, rows)
        if logits.grad_fn is None:
            raise ValueError(
                "model must return logits that autograd can trace to its parameters, "
                "but they are detached"
            )
        # Minus infinity is how a model rules a class out.
        broken = logits.detach().amax(1).isfinite().logical_not()
        if broken.any():
            row = self.done + int(broken.nonzero()[0])
            raise ValueError(f"the model's logits hold NaN or infinity in row {row}")
        return logits, labels

    def _mixes_samples(self, take: Take, rows: Sequence[int], logits: Tensor) -> bool:
        """Whether a sample's logits change with its company, as under batch statistics."""
        alone, together = self._read(take, [rows[0]] * len(rows))[0][0].detach(), logits[0].detach()
        size = float(together.nan_to_num(neginf=0).abs().max())
        tolerance = size * torch.finfo(logits.dtype).eps ** 0.6
        return not torch.allclose(alone, together, rtol=0, atol=tolerance)

    def _directions(self, logits: Tensor, labels: Tensor) -> Iterator[Tensor]:
        """Gradients at the logits, such that the squares at the parameters add up to the Fisher."""
        p = widened(logits.detach()).softmax(1)
        if self._kind == "true":
            for k, column in enumerate(p.T):
                yield _residual(p, torch.full_like(column, k).long()) * column.sqrt()[:, None]
        elif self._kind == "sampled":
            # One number a sample, in order, so that the batch size does not change the draws.
            ends = p.cumsum(1)
            points = torch.from_numpy(self._random.random((len(p), 1))).to(p) * ends[:, -1:]
            yield _residual(p, (ends[:, :-1] <= points).sum(1))
        else:
            yield _residual(p, class_tensor(labels, p.shape[1], first_row=self.done).to(p.device))


def _residual(p: Tensor, labels: Tensor) -> Tensor:
    """p − onehot(labels). The other classes' sum keeps the digits that 1 − p would lose."""
    others = p.scatter(1, labels[:, None], 0)
    return others.scatter(1, labels[:, None], -others.sum(1, keepdim=True))


def _nodes(logits: Tensor) -> list[Node]:
    nodes = walk(logits.grad_fn)
    if any(operation(node) == "CheckpointFunction" for node in nodes):
        raise ValueError(
            "model: reentrant checkpointing hides parameters from autograd; use_reentrant=False "
            "does not"
        )
    return nodes

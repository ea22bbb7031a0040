"""Find a classifier's last layer by watching it run, and read what goes in and comes out."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pycrust.models.batches import Batch
from pycrust.models.borrowing import unwrap

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_LINEAR = (nn.Linear, *_CONVOLUTIONS)
_ADVICE = 'name the module whose output is the logits, as in head="classifier"'

Reading = tuple[Tensor, Tensor]  # features (b, D) and logits (b, C)


@dataclass(frozen=True)
class _Call:
    """What one layer took and gave, on a batch of `rows` samples."""

    layer: nn.Module
    input: Tensor
    output: Tensor
    rows: int

    @property
    def is_pooled(self) -> bool:
        """Whether the output is one vector a sample, rather than one a token or pixel."""
        if not _has_one_vector_a_row(self.output, self.rows):
            return False
        if not isinstance(self.layer, _LINEAR):
            return True
        return self.output.numel() == self.rows * self.output.shape[self._channels]

    @property
    def _channels(self) -> int:
        return 1 if isinstance(self.layer, _CONVOLUTIONS) else -1

    def pooled(self) -> Reading:
        features = self.input
        if not isinstance(self.layer, _LINEAR) and features.ndim > 2:
            # A block that pools for itself: (b, tokens, D) or (b, D, height, width).
            features = features.mean(1) if features.ndim == 3 else features.flatten(2).mean(2)
        return features.reshape(self.rows, -1), self.output.reshape(self.rows, -1)

    def explain(self, scores: Tensor) -> Reading | None:
        """The features and logits behind the model's `scores`, if this call produced them."""
        if self.is_pooled:
            reading = self.pooled()
            return reading if _same_scores(reading[1], scores) else None
        shape = self.output.shape
        if (
            len(shape) < 3
            or self.input.ndim < 3
            or (shape[0], shape[self._channels]) != scores.shape
        ):
            return None
        # A layer applied at every position commutes with averaging them or picking one.
        inputs = self.input.movedim(self._channels, -1).flatten(1, -2)
        outputs = self.output.movedim(self._channels, -1).flatten(1, -2)
        if inputs.shape[1] != outputs.shape[1]:
            return None
        hits = (outputs == scores[:, None]).all(2)
        if hits.any(1).all() and not hits.all():
            picked = torch.arange(self.rows, device=hits.device), hits.byte().argmax(1)
            return inputs[picked], outputs[picked]
        logits = outputs.mean(1)
        return (inputs.mean(1), logits) if _same_scores(logits, scores) else None


class Head:
    """The last layer of `model`: the module that `head` names, or else found on the first batch.

    The layer found is the linear one whose output the model returns, as it is or through a
    softmax, wherever that layer was registered. Distilled models return the mean of two linear
    layers, which is read as one layer over both inputs.
    """

    def __init__(self, model: nn.Module, head: str | nn.Module | None = None) -> None:
        self.model = unwrap(model)
        self.layers: list[Any] = [] if head is None else [_final_layer(_resolve(model, head))]
        self.is_linear: bool | None = None

    def read(self, batch: Batch) -> Reading:
        """Run the model on `batch`; return the head's input (b, D) and output (b, C)."""
        if not self.layers:
            self.layers, reading = self._find(batch)
            self.is_linear = True
            return reading
        reading = self._watch(batch)
        if self.is_linear is None:
            self.is_linear = _is_linear_map(self.layers[0], reading)
        return reading

    @property
    def weight(self) -> Tensor | None:
        """A copy of the (C, D) matrix, once a batch has shown the head to be linear."""
        if not self.is_linear:
            return None
        return torch.cat([layer.weight.detach().flatten(1) for layer in self.layers], 1)

    @property
    def has_bias(self) -> bool:
        return any(getattr(layer, "bias", True) is not None for layer in self.layers)

    def _watch(self, batch: Batch) -> Reading:
        rows = len(batch.labels)
        calls: list[_Call] = []
        with _watching(self.layers, rows, calls.append):
            output = batch.run(self.model)
        if len(calls) == len(self.layers) and all(call.is_pooled for call in calls):
            return calls[0].pooled() if len(calls) == 1 else _averaged(calls)
        for _, reading in _explanations(calls, class_scores(output, rows)):
            return reading
        raise ValueError(
            f"head: {self._names(self.layers)} must give one row of logits per sample, but "
            + (f"gave shape {tuple(calls[-1].output.shape)}" if calls else "did not run")
            + f" on a batch of {rows}; {_ADVICE}"
        )

    def _find(self, batch: Batch) -> tuple[list[nn.Module], Reading]:
        rows = len(batch.labels)
        calls: list[_Call] = []

        def record(call: _Call) -> None:
            # Outputs per token or pixel are large, and only the last one can be the head's.
            if calls and not calls[-1].is_pooled:
                calls.pop()
            calls.append(call)

        layers = (module for module in self.model.modules() if isinstance(module, _LINEAR))
        with _watching(layers, rows, record):
            scores = class_scores(batch.run(self.model), rows)
        found = {
            layer: reading
            for layer, reading in _explanations(calls, scores)
            if _is_linear_map(layer, reading)
            and (len(scores) == 1 or not self._feeds_another_output(layer, reading, batch))
        }
        if len(found) > 1:
            raise ValueError(f"model has several heads ({self._names(found)}); {_ADVICE}")
        for layer, reading in found.items():
            return [layer], reading
        if len(scores) == 1 and _is_mean_of_two(calls[-2:], scores[0]):
            return [call.layer for call in calls[-2:]], _averaged(calls[-2:])
        last = self._names(dict.fromkeys(call.layer for call in calls[-3:])) or "none"
        raise ValueError(
            "model must return the output of a Linear layer or 1x1 convolution, one row per "
            f"sample, and does not (the last such layers to run: {last}); {_ADVICE}"
        )

    def _feeds_another_output(self, layer: nn.Module, reading: Reading, batch: Batch) -> bool:
        """Tell an embedding that is returned beside the logits from the logits themselves."""
        me = threading.get_ident()

        def poison(_layer: nn.Module, _args: Any, output: Tensor) -> Tensor:
            return output * torch.nan if threading.get_ident() == me else output

        with layer.register_forward_hook(poison):
            scores = class_scores(batch.run(self.model), len(batch.labels))
        width = reading[1].shape[1]
        return any(s.shape[1] not in (1, width) and bool(s.isnan().any()) for s in scores)

    def _names(self, layers: Iterable[nn.Module]) -> str:
        names = {module: name for name, module in self.model.named_modules()}
        return ", ".join(repr(names[layer]) for layer in layers)


def _resolve(model: nn.Module, head: str | nn.Module) -> nn.Module:
    network = unwrap(model)
    if isinstance(head, nn.Module):
        if not any(module is head for module in network.modules()):
            raise ValueError(f"head must be a part of model, got another {type(head).__name__}")
        return head
    if not isinstance(head, str):
        raise TypeError(f"head must be a submodule or its name, got {type(head).__name__}")
    # Under a wrapper, both "fc" and "module.fc" are natural.
    modules: dict[str, nn.Module] = dict(model.named_modules(remove_duplicate=False))
    modules.update(network.named_modules(remove_duplicate=False))
    if head not in modules:
        linear = [name for name, m in network.named_modules() if isinstance(m, _LINEAR)]
        raise ValueError(f"head must name a submodule, such as one of {linear[-3:]}, got {head!r}")
    return modules[head]


def _final_layer(block: nn.Module) -> nn.Module:
    """The linear layer that ends a named Sequential; any other block counts as one layer."""
    last = block
    while type(last) is nn.Sequential and len(last) > 0:
        last = last[-1]
    return last if isinstance(last, _LINEAR) else block


@contextmanager
def _watching(
    layers: Iterable[nn.Module], rows: int, record: Callable[[_Call], None]
) -> Iterator[None]:
    me = threading.get_ident()

    def hook(layer: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        features = next((v for v in (*args, *kwargs.values()) if isinstance(v, Tensor)), None)
        if threading.get_ident() == me and features is not None and isinstance(output, Tensor):
            # Copies, because later layers may work in place.
            record(_Call(layer, features.clone(), output.clone(), rows))

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(hook, with_kwargs=True))
        yield


def _has_one_vector_a_row(output: Tensor, rows: int) -> bool:
    # A model that calls squeeze() drops the batch axis of a batch of one.
    batched = output.shape[:1] == (rows,) or (rows == 1 and output.ndim < 2)
    return batched and output.numel() > 0 and sum(size > 1 for size in output.shape[1:]) <= 1


def class_scores(output: Any, rows: int) -> list[Tensor]:
    """The parts of a model's output that could be class scores, each as (rows, C)."""
    if isinstance(output, Tensor):
        fits = output.is_floating_point() and _has_one_vector_a_row(output, rows)
        return [output.reshape(rows, -1)] if fits else []
    if isinstance(getattr(output, "logits", None), Tensor):
        return class_scores(output.logits, rows)
    if is_dataclass(output) and not isinstance(output, Mapping):
        output = [getattr(output, field.name) for field in fields(output)]
    if isinstance(output, Mapping):
        output = [output["logits"]] if "logits" in output else output.values()
    elif not isinstance(output, (tuple, list)):
        return []
    return [scores for part in output for scores in class_scores(part, rows)]


def with_two_classes(logits: Tensor) -> Tensor:
    """A single logit z as (0, z), whose softmax is (1 − σ(z), σ(z)). Others stay as they are."""
    return functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits


def _explanations(calls: list[_Call], scores: list[Tensor]) -> Iterator[tuple[nn.Module, Reading]]:
    """For each of `scores`, the latest call that produced it."""
    for candidate in scores:
        for call in reversed(calls):
            if (reading := call.explain(candidate)) is not None:
                yield call.layer, reading
                break


def _averaged(calls: list[_Call]) -> Reading:
    features, logits = zip(*(call.pooled() for call in calls), strict=True)
    return torch.cat(features, 1) / len(calls), torch.stack(logits).mean(0)


def _is_mean_of_two(calls: list[_Call], scores: Tensor) -> bool:
    return (
        len({call.layer for call in calls}) == 2
        and all(call.is_pooled and call.output.numel() == scores.numel() for call in calls)
        and all(_is_linear_map(call.layer, call.pooled()) for call in calls)
        and _same_scores(_averaged(calls)[1], scores)
    )


def _same_scores(logits: Tensor, scores: Tensor) -> bool:
    if logits.shape != scores.shape:
        return False
    if logits.device == scores.device and torch.equal(logits, scores):
        return True
    tolerance = 16 * max(torch.finfo(t.dtype).eps for t in (logits, scores, torch.empty(0)))
    logits, scores = logits.float(), scores.to(logits.device).float()
    if logits.shape[1] == 1:
        forms = [logits, logits.sigmoid()]
    else:
        forms = [logits, logits.log_softmax(1), logits.softmax(1)]
    return any(_is_close(form, scores, tolerance) for form in forms)


def _is_linear_map(layer: nn.Module, reading: Reading) -> bool:
    """False for padded or grouped convolutions, and for subclasses such as cosine heads."""
    if not isinstance(layer, _LINEAR):
        return False
    features, logits = (tensor[:8].float() for tensor in reading)
    weight = layer.weight.flatten(1).float()
    if weight.shape[1] != features.shape[1]:
        return False
    bias = None if layer.bias is None else layer.bias.float()
    return _is_close(functional.linear(features, weight, bias).float(), logits, 0.05)  # bfloat16


def _is_close(a: Tensor, b: Tensor, tolerance: float) -> bool:
    """Relative to the largest entry. NaN is let through, to be reported later with its row."""
    scale = float(b.detach().nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(a, b, rtol=0, atol=tolerance * scale, equal_nan=True)

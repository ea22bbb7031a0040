"""Turn a collated batch into a model's arguments and the labels."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pycrust._common.labels import class_numbers
from pycrust.models.samples import Samples

LABEL_KEYS = ("labels", "label", "targets", "target", "y")
BOOKKEEPING_KEYS = ("id", "idx", "index")


@dataclass(frozen=True)
class Batch:
    """`model(*args, **kwargs)` gives the output for `labels`, which are still as collated."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    labels: Tensor

    @classmethod
    def of(cls, x: Tensor) -> Batch:
        """One input without labels, for which it stands in by its length."""
        return cls((x,), {}, x)

    def run(self, model: nn.Module) -> Any:
        x = self.args[0] if len(self.args) == 1 else None
        try:
            return model(*self.args, **self.kwargs)
        except RuntimeError as error:
            # Never converted here: whole numbers may be tokens, or pixels on an unknown scale.
            if isinstance(x, Tensor) and not x.is_floating_point() and "type" in str(error):
                raise TypeError(
                    f"the model does not take inputs of {x.dtype}; convert them as for training, "
                    f"such as by x / 255 ({error})"
                ) from error
            raise
        except (TypeError, AttributeError) as error:
            if isinstance(x, Mapping):
                raise TypeError(
                    f"the model failed on a whole batch with the keys {tuple(x)}; name its inputs "
                    f"as its forward does, or give (input, label) pairs ({error})"
                ) from error
            raise


def placed(x: Tensor, like: Tensor) -> Tensor:
    """`x` on the device of `like` and, if it is floating, in its precision."""
    dtype = like.dtype if x.is_floating_point() else x.dtype
    # Only a copy towards an accelerator may be left unfinished.
    return x.to(like.device, dtype, non_blocking=like.is_cuda)


def first_weight(model: nn.Module, default: Tensor) -> Tensor:
    """A tensor with the model's device and precision."""
    return next((p for p in model.parameters() if p.is_floating_point()), default)


def batches(model: nn.Module, samples: Samples) -> Iterator[Batch]:
    """Yield `samples` in order, with the inputs on the model's device and in its precision.

    A batch may be `(x, y)`, `(x, y, *extras)`, `(x1, x2, ..., y)` or a mapping with a label key.
    `model` is the unwrapped one, since its signature decides what it is given.
    """
    signature = _Signature.of(model)
    place = partial(placed, like=first_weight(model, torch.empty(0)))
    for collated in samples:
        args, kwargs, labels = _split(collated, signature)
        if not isinstance(labels, Tensor) or labels.ndim == 0:
            raise TypeError(f"data: labels must be class numbers, got {labels!r:.60}")
        yield Batch(map_tensors(place, args), map_tensors(place, kwargs), labels)


def relabeller(model: nn.Module) -> Callable[[Any, list[int]], Any]:
    """A picklable function of a collated batch and class numbers: the batch with those labels."""
    return partial(_relabelled, _Signature.of(model))


def _relabelled(signature: _Signature, batch: Any, classes: list[int]) -> Any:
    old = _split(batch, signature)[2]
    if not isinstance(old, Tensor):
        raise TypeError(f"data: labels must be class numbers, got {old!r:.60}")
    new = torch.tensor(classes)
    if old.numel() > len(new):
        new = nn.functional.one_hot(new, old.shape[1])
    new = new.to(old).view_as(old)
    return map_tensors(lambda tensor: new if tensor is old else tensor, batch)


def map_tensors(function: Callable[..., Tensor], value: Any, *others: Any) -> Any:
    """Apply `function` to each tensor in nested containers, with its twins in `others`."""
    if isinstance(value, Tensor):
        return function(value, *others)
    if isinstance(value, Mapping):
        return {k: map_tensors(function, v, *(o[k] for o in others)) for k, v in value.items()}
    if isinstance(value, (tuple, list)):
        parts = [map_tensors(function, *twins) for twins in zip(value, *others, strict=True)]
        return getattr(value, "_make", type(value))(parts)
    return value


def label_key(batch: Mapping[str, Any]) -> str:
    """The key under which a mapping holds its labels."""
    for key in LABEL_KEYS:
        if key in batch:
            return key
    raise ValueError(f"data: a sample needs one of the keys {LABEL_KEYS}, got {tuple(batch)}")


def class_tensor(labels: Tensor, classes: int | None, *, first_row: int = 0) -> Tensor:
    """A batch's `class_numbers`, on the device of its labels."""
    rows = range(first_row, first_row + len(labels))
    return torch.from_numpy(class_numbers(labels, classes, rows=rows)).to(labels.device)


@dataclass(frozen=True)
class _Signature:
    names: tuple[str, ...]
    required: tuple[str, ...]
    most_inputs: int  # by position
    takes_any_keyword: bool

    @staticmethod
    def of(model: nn.Module) -> _Signature:
        parameters = inspect.signature(model.forward).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        return _Signature(
            tuple(p.name for p in named),
            tuple(p.name for p in named if p.default is p.empty),
            sys.maxsize if any(p.kind is p.VAR_POSITIONAL for p in parameters) else len(named),
            any(p.kind is p.VAR_KEYWORD for p in parameters),
        )

    def keywords(self, inputs: Mapping[str, Any]) -> dict[str, Any] | None:
        """The entries to pass by name, or None if the model does not take them that way."""
        fits = not self.names or any(name in inputs for name in self.names)
        if not fits or any(name not in inputs for name in self.required):
            return None
        return {
            key: value
            for key, value in inputs.items()
            if key in self.names
            or (self.takes_any_keyword and torch.is_tensor(value) and key not in BOOKKEEPING_KEYS)
        }


def _split(batch: Any, signature: _Signature) -> tuple[tuple[Any, ...], dict[str, Any], Any]:
    if isinstance(batch, Mapping):
        key = label_key(batch)
        inputs = {k: v for k, v in batch.items() if k != key or k in signature.required}
        if keywords := signature.keywords(inputs):
            return (), keywords, batch[key]
        tensors = [v for k, v in inputs.items() if torch.is_tensor(v) and k not in BOOKKEEPING_KEYS]
        whole = len(tensors) != 1 or signature.names[:1] == ("batch",)
        return (batch if whole else tensors[0],), {}, batch[key]

    if not isinstance(batch, (tuple, list)) or len(batch) < 2:
        raise ValueError(
            "data: a sample must be (input, label) or a mapping with a label, "
            f"got a batch that is one {type(batch).__name__} without labels"
        )
    # The labels are the first vector of integers after the inputs that the model requires, or else
    # whatever follows all that it can take.
    last = min(len(batch) - 1, max(signature.most_inputs, 1))
    at = next((i for i in range(max(len(signature.required), 1), last) if _is_ids(batch[i])), last)
    args = tuple(batch[:at])
    if at == 1 and isinstance(args[0], Mapping) and (keywords := signature.keywords(args[0])):
        return (), keywords, batch[at]
    if at == 1 and isinstance(args[0], (tuple, list)) and len(signature.required) > 1:
        args = tuple(args[0])
    return args, {}, batch[at]


def _is_ids(value: Any) -> bool:
    return (
        isinstance(value, Tensor)
        and value.shape[1:] in ((), (1,))
        and not value.is_floating_point()
    )

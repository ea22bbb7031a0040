"""A replay buffer for a training loop of your own."""

import os
from contextlib import nullcontext
from typing import Any

import numpy as np

from pycrust._common.labels import check_batch, encode
from pycrust.locks import Synchronized, model_lock, synchronized
from pycrust.replay import belief
from pycrust.replay.inputs import joined_embedding, real_numbers
from pycrust.replay.quotas import by_medoids
from pycrust.replay.spaces import input_space
from pycrust.selection import checks
from pycrust.selection.arrays import Doubles, Floats, Ints, is_tensor, on_host
from pycrust.selection.run import Run
from pycrust.selection.sealed import Format, Revisions
from pycrust.selection.summary import is_empty, label_kind, storable_labels
from pycrust.selection.trust import Evidence, judge

_FORMAT = Format("pycrust.ReplayBuffer", "1", "replay buffer")


class ReplayBuffer(Synchronized):
    """At most `capacity` samples that stand for all those seen, and whose labels can be believed.

    Each update judges the labels of the new samples and the held ones together, then runs k-medoids
    among the believed, with an equal share for each class. While the believed are too few to fill
    the buffer, the likeliest of the others wait in it for more evidence. Outliers are never kept.
    Threads may share a buffer.

    Attributes:
        x, y: the held samples, as arrays or as tensors on the device that they came from.
        trust: for each, the estimated probability that its label is right.
        seen: how many samples have been offered.
        ids: each held sample's place among those.
    """

    def __init__(self, capacity: int, *, seed: int = 0, threads: int | None = None) -> None:
        self.capacity = checks.integer(capacity, "capacity", 1)
        self._run = Run.of(seed=seed, threads=threads)
        # Not a generator, whose own lock a forked child could inherit in the locked state.
        self._random_state = self._run.random().bit_generator.state
        self._revisions = Revisions()
        self.x: Any = np.zeros(0)
        self.y: Any = np.zeros(0, np.int64)
        self.trust: Doubles = np.zeros(0)
        self.ids: Ints = np.zeros(0, np.int64)
        self.seen = 0
        self._embedding: Floats | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def update(self, x: Any, y: Any, embedding: Any = None) -> None:
        """Offer samples, best a whole experience at once. After an error the buffer is unchanged.

        Args:
            x: n inputs of one shape, as an array or a tensor. The buffer keeps copies.
            y: n labels, as numbers, strings or one-hot rows, which are held as their numbers.
            embedding: the space to judge and cover in, in place of the inputs: n rows, or a
                function from a batch of inputs to rows, which is applied to held samples too.
        """
        with model_lock() if callable(embedding) else nullcontext():  # it may run a model
            self._update(x, y, embedding)

    @synchronized
    def _update(self, x: Any, y: Any, embedding: Any) -> None:
        if is_empty(x) and is_empty(y):
            return
        x, y = self._checked(x, y)
        ids = np.concatenate([self.ids, self.seen + np.arange(len(x))])
        inputs, labels = (_joined(self.x, x), _joined(self.y, y)) if len(self) else (x, y)
        codes = encode(on_host(labels, "y")).codes
        given = joined_embedding(embedding, self._embedding, inputs, len(self), self._run)
        space = input_space(on_host(inputs, "x") if given is None else given, self._run)
        passed = belief.passed(self.trust, len(ids))
        verdict = judge(Evidence(codes, space, believed=passed), self._run)
        trust, believed = verdict.trust, belief.believed(verdict, codes)
        rows = by_medoids(space, codes, believed, self.capacity, self._run)
        if room := self.capacity - len(rows):
            others = np.setdiff1d(np.flatnonzero(~verdict.outlier), rows, assume_unique=True)
            rows = np.concatenate([rows, others[np.argsort(-trust[others], kind="stable")[:room]]])

        stored = None if given is None or callable(embedding) else given[rows]
        state = inputs[rows], labels[rows], ids[rows], trust[rows], stored, self.seen + len(x)
        self.x, self.y, self.ids, self.trust, self._embedding, self.seen = state

    @synchronized
    def sample(self, count: int) -> tuple[Any, Any]:
        """`count` held samples at random, with repeats only if the buffer holds fewer."""
        count = checks.integer(count, "count", 0)
        if not len(self):
            raise ValueError("the buffer is empty: call update first, or check len(buffer)")
        random = self._run.random()
        random.bit_generator.state = self._random_state
        rows = np.resize(random.choice(len(self), min(count, len(self)), False), count)
        self._random_state = random.bit_generator.state
        return self.x[rows], self.y[rows]

    @synchronized
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state to `path`, whole or not at all.

        Raises FileExistsError if the file has changed since this buffer loaded or saved it.
        """
        held = {"x": on_host(self.x, "x"), "label": on_host(self.y, "y")}
        held |= {"trust": self.trust, "ids": self.ids}
        if self._embedding is not None:
            held["embedding"] = self._embedding
        settings = {"capacity": self.capacity, "seed": self._run.seed, "seen": self.seen}
        tensors = {"x": _tensor_kind(self.x), "y": _tensor_kind(self.y)}
        facts = {**settings, **tensors, "random": self._random_state}
        _FORMAT.write_tables(path, facts, {"held": held}, self._revisions)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, device: Any = None, threads: int | None = None
    ) -> ReplayBuffer:
        """The buffer that was saved to `path`. It goes on as if it had never stopped.

        Tensors return to the device that they were on, unless `device` names another.
        """
        settings, tables = _FORMAT.read_tables(path, revisions := Revisions())
        buffer = cls(settings["capacity"], seed=settings["seed"], threads=threads)
        held, buffer.seen = tables["held"], settings["seen"]
        buffer.x = _restored(held["x"], settings["x"], device)
        buffer.y = _restored(held["label"], settings["y"], device)
        buffer.trust, buffer.ids = held["trust"], held["ids"]
        buffer._embedding = held.get("embedding")
        buffer._random_state, buffer._revisions = settings["random"], revisions
        return buffer

    def _checked(self, x: Any, y: Any) -> tuple[Any, Any]:
        values = real_numbers(x, "x", self._run)
        labels = storable_labels(y, len(values), "y")
        x = x.detach() if is_tensor(x) else values
        if not is_tensor(y):
            y = labels.values
        elif y.numel() == len(labels):
            y = y.detach().reshape(-1)
        else:
            y = _restored(labels.values, {"dtype": "int64"}, y.device)
        for name, held, new in (("x", self.x, x), ("y", self.y, y)):
            if len(self) and _form(held) != _form(new):
                raise ValueError(f"{name} must hold {_form(held)}, as before; got {_form(new)}")
        check_batch(labels, labels.counts(), on_host(self.y, "y"), "the labels in y")
        return x, y


def _form(values: Any) -> str:
    """What must not change between updates."""
    if is_tensor(values):
        kind = "floats" if values.is_floating_point() else "integers"
        kind += f" in tensors on {values.device}"
    elif values.dtype == np.uint64:  # joined to signed integers, it would turn them into floats
        kind = "uint64 in arrays"
    else:
        kinds = {"f": "floats", **dict.fromkeys("biu", "integers")}
        kind = f"{kinds.get(values.dtype.kind) or label_kind(values)} in arrays"
    return f"{kind} of shape {tuple(values.shape[1:])}" if values.ndim > 1 else kind


def _joined(held: Any, new: Any) -> Any:
    if not is_tensor(new):
        return np.concatenate([held, new])
    import torch

    return torch.cat([held, new])


def _tensor_kind(values: Any) -> dict[str, str] | None:
    if not is_tensor(values):
        return None
    return {"dtype": str(values.dtype).removeprefix("torch."), "device": str(values.device)}


def _restored(values: Any, kind: dict[str, str] | None, device: Any) -> Any:
    if kind is None:
        return values
    import torch

    place = kind["device"] if device is None else device
    return torch.from_numpy(values).to(place, getattr(torch, kind["dtype"]))

"""Locks by which threads take turns, and which a copy or a forked child never inherits."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy, deepcopy
from functools import wraps
from typing import Any, Concatenate, Self


class ProcessLock:
    """A reentrant lock for each process, since a forked child would find its parent's locked."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def __call__(self) -> threading.RLock:
        return self._locks.setdefault(os.getpid(), threading.RLock())


# Held while any model runs, since the random state and the compiler's stance are the process's.
# Whoever needs another lock as well takes this one first.
model_lock = ProcessLock()


class Synchronized:
    """An object whose `synchronized` methods run one at a time.

    A process may fork at any moment, so a method changes the object in a single assignment, or
    else within `_training`.
    """

    _trainer: int | None = None  # the thread within `_training`

    def _lock(self) -> threading.RLock:
        lock: ProcessLock = vars(self).setdefault("_own_lock", ProcessLock())
        return lock()

    @contextmanager
    def _training(self) -> Iterator[None]:
        self._trainer = threading.get_ident()
        try:
            yield
        finally:
            self._trainer = None

    def _check_whole(self) -> None:
        """Under the lock, another thread's training can only be one that a fork has cut off."""
        if self._trainer not in (None, threading.get_ident()):
            raise RuntimeError(
                f"this process was forked while another thread trained this {type(self).__name__}, "
                "so its copy is half trained: load a saved one"
            )

    def __getstate__(self) -> dict[str, Any]:
        with self._lock():
            self._check_whole()
            return {
                name: copy(value) if isinstance(value, list | dict) else value
                for name, value in vars(self).copy().items()
                if name not in ("_own_lock", "_trainer")
            }

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        with self._lock():
            state = deepcopy(self.__getstate__(), memo)
        getattr(twin, "__setstate__", vars(twin).update)(state)
        return twin


class ModelOwner(Synchronized):
    """One that trains a model. It takes turns with all else that runs one."""

    def _lock(self) -> threading.RLock:
        return model_lock()


def synchronized[S: Synchronized, **P, R](
    method: Callable[Concatenate[S, P], R],
) -> Callable[Concatenate[S, P], R]:
    @wraps(method)
    def in_turn(self: S, /, *args: P.args, **kwargs: P.kwargs) -> R:
        with self._lock():
            self._check_whole()
            return method(self, *args, **kwargs)

    return in_turn

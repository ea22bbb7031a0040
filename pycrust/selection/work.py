"""Count a call's work stage by stage, and name the stages in torch's profiler."""

import sys
import time
from dataclasses import dataclass
from typing import Any


@dataclass
class Work:
    """One stage's share of a selection.

    Attributes:
        calls: how often the stage ran.
        pairs: the pairs of samples that it had to account for.
        seconds: its wall time, less that of the stages within it.
    """

    calls: int = 0
    pairs: int = 0
    seconds: float = 0.0


class Ledger:
    def __init__(self) -> None:
        self.stages: dict[str, Work] = {}
        self.booked = 0.0  # seconds, over all stages

    def stage(self, name: str, pairs: int = 0) -> _Stage:
        work = self.stages.get(name) or self.stages.setdefault(name, Work())
        work.calls += 1
        work.pairs += pairs
        return _Stage(self, name)


class _Stage:
    def __init__(self, ledger: Ledger, name: str) -> None:
        self._ledger, self._name = ledger, name
        self._record: Any = None

    def __enter__(self) -> None:
        torch = sys.modules.get("torch")
        if torch is not None and torch.autograd._profiler_enabled():
            self._record = torch.profiler.record_function(f"pycrust::{self._name}").__enter__()
        self._start = time.perf_counter() - self._ledger.booked

    def __exit__(self, *error: object) -> None:
        seconds = time.perf_counter() - self._ledger.booked - self._start
        self._ledger.stages[self._name].seconds += seconds
        self._ledger.booked += seconds
        if self._record is not None:
            self._record.__exit__(*error)

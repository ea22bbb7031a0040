"""The settings of one call: its threads, memory, seed, solver and progress."""

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from pycrust import _core
from pycrust.selection import checks
from pycrust.selection.progress import Progress
from pycrust.selection.work import Ledger

DEFAULT_MEMORY_LIMIT = 2 << 30
SOLVERS = ("auto", "exact", "approximate")
_MOST_THREADS = 1024
_ROOT = Path("/")
_RUNNABLE = _core.instruction_sets()
_cpu_engine = cache(_core.cpu_engine)  # it holds no state, and no threads


class MemoryLimitError(MemoryError, ValueError):
    """The job does not fit `memory_limit`; the message says how much it needs."""


@dataclass(frozen=True)
class Run:
    threads: int
    memory_limit: int
    seed: int
    solver: str
    progress: Progress = field(compare=False)
    held: int = 0  # bytes of the limit that callers further up are using
    ledger: Ledger = field(default_factory=Ledger, compare=False)

    @classmethod
    def of(
        cls,
        *,
        threads: Any = None,
        memory_limit: Any = None,
        seed: Any = 0,
        solver: Any = "auto",
        progress: Any = None,
    ) -> Run:
        count = usable_cores() if threads is None else checks.integer(threads, "threads", 1)
        return cls(
            min(count, _MOST_THREADS),
            DEFAULT_MEMORY_LIMIT if memory_limit is None else _bytes(memory_limit),
            checks.integer(seed, "seed", 0),
            checks.one_of(solver, "solver", SOLVERS),
            Progress(progress),
        )

    @property
    def spare(self) -> int:
        return self.memory_limit - self.held

    def holding(self, size: int) -> Run:
        """This run with `size` more bytes in use, or a refusal if they do not fit."""
        if size > self.spare:
            raise self._refusal(size)
        return self._with(self.progress, self.held + size)

    def quiet(self) -> Run:
        return self._with(Progress(None), self.held)

    def random(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *stream])

    def engine(self, device: Any = None) -> _core.Engine:
        """The CPU's engine, or that of a torch CUDA device."""
        if device is None:
            return _cpu_engine(self.threads, instruction_set())
        from pycrust.selection import cuda

        return cuda.engine(device)

    def call[T](
        self,
        stage: str,
        total: int,
        operation: Callable[..., T],
        *args: Any,
        picks: bool = False,
        pairs: int = 0,
    ) -> T:
        """Run an engine operation within the spare memory, reporting its progress and work."""
        with (
            self.ledger.stage(stage, pairs),
            self.progress.stage(stage, total, picks=picks) as poll,
        ):
            try:
                return operation(*args, self.spare, poll)
            except _core.MemoryShortage as shortage:
                raise self._refusal(shortage.args[0]) from None

    def _with(self, progress: Progress, held: int) -> Run:
        settings = self.threads, self.memory_limit, self.seed, self.solver
        return Run(*settings, progress, held, self.ledger)

    def _refusal(self, size: int) -> MemoryLimitError:
        advice = ', or use solver="approximate"' if self.solver == "exact" else ""
        return MemoryLimitError(
            f"memory_limit is {self.memory_limit / 1e6:.4g} MB, but this job needs about "
            f"{math.ceil((self.held + size) / 1e6):,} MB; raise it{advice}"
        )


def instruction_set() -> str:
    """The best set that this machine runs, unless the variable PYCRUST_ISA names another."""
    return checks.one_of(os.environ.get("PYCRUST_ISA") or _RUNNABLE[0], "PYCRUST_ISA", _RUNNABLE)


def usable_cores() -> int:
    """The cores that this process may use, by its affinity and its container's quota."""
    return max(1, math.ceil(min(os.process_cpu_count() or 1, _quota(_ROOT))))


@cache
def _quota(root: Path) -> float:
    """The tightest CPU quota, in cores, of this process's control group and those above it."""

    def words(*files: Path) -> list[str]:
        try:
            return [word for file in files for word in file.read_text().split()]
        except OSError:
            return []

    mount = root / "sys/fs/cgroup"
    own = [Path(line.split(":", 2)[-1].lstrip("/")) for line in words(root / "proc/self/cgroup")]
    limits = []
    for group in {Path(), *own, *(parent for path in own for parent in path.parents)}:
        first_version = mount / "cpu" / group
        limits.append(
            words(first_version / "cpu.cfs_quota_us", first_version / "cpu.cfs_period_us")
        )
        limits.append(words(mount / group / "cpu.max"))
    quotas = [int(limit[0]) / int(limit[1]) for limit in limits if limit and limit[0].isdigit()]
    return min(quotas, default=math.inf)


def _bytes(limit: Any) -> int:
    if isinstance(limit, str):
        found = re.fullmatch(r"(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?", limit.strip().lower())
        if not found:
            raise ValueError(f'memory_limit must be bytes or a size like "512MB", got {limit!r}')
        power = " kmgt".index(found[2] or " ")
        limit = float(found[1]) * (1024 if found[3] else 1000) ** power
    if isinstance(limit, float) and math.isfinite(limit):
        limit = int(limit)
    return min(checks.integer(limit, "memory_limit", 1), 1 << 60)

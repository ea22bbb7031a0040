"""Tell the user how far a call has come, by a bar or through their own function."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

Poll = Callable[[int], None]
_UNHEARD = nullcontext()


class Progress:
    """A function hears (picks made, k) while picks are counted, and (rows done, rows) otherwise."""

    def __init__(self, option: Any) -> None:
        if not (option is None or isinstance(option, bool) or callable(option)):
            raise TypeError(
                f"progress must be True, None or a function of (done, total), got {option!r:.60}"
            )
        self._bars = option is True
        self._listener = option if callable(option) else None
        self._tell: Poll | None = None
        self._picked = self._wanted = 0

    def picking(self, k: int) -> AbstractContextManager[None]:
        """Count the picks that the stages inside make."""
        return self._picking(k) if self._bars or self._listener else _UNHEARD

    def stage(
        self, name: str, total: int, *, picks: bool = False
    ) -> AbstractContextManager[Poll | None]:
        """Give the engine's poll for a step of `total` rows, or of that many picks."""
        return self._stage(name, total, picks) if self._bars or self._listener else _UNHEARD

    @contextmanager
    def _picking(self, k: int) -> Iterator[None]:
        with self._meter("picking", k, unit="pick") as tell:
            self._tell, self._picked, self._wanted = tell, 0, k
            yield
            self._tell = None
            tell(k)

    @contextmanager
    def _stage(self, name: str, total: int, picks: bool) -> Iterator[Poll | None]:
        tell, before = self._tell, self._picked
        if tell and picks:
            self._picked = min(before + total, self._wanted)
            yield lambda done: tell(min(before + done, self._picked))
            tell(self._picked)
        elif self._listener and self._wanted:
            yield (lambda _: tell(before)) if tell else None
        else:
            with self._meter(name, total, unit="row", leave=False, delay=0.3) as poll:
                yield poll

    @contextmanager
    def _meter(self, name: str, total: int, **style: Any) -> Iterator[Poll]:
        if listener := self._listener:
            yield lambda done: listener(done, total)
        else:
            from tqdm import tqdm

            with tqdm(desc=name, total=total, **style) as bar:

                def show(done: int) -> None:
                    bar.update(done - bar.n)

                yield show

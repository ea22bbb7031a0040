"""Parse blocks of text on threads, ahead of the one who reads them in order."""

import io
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

_MOST_THREADS = 8  # one thread decodes for all of them, and each holds a block


class Ahead[Parsed]:
    """An iterator over each of `texts` with what `parse` makes of it."""

    def __init__(self, texts: Iterator[str], parse: Callable[[str], Parsed], threads: int) -> None:
        self._texts, self._parse, self._threads = texts, parse, min(threads, _MOST_THREADS)
        self._pool = ThreadPoolExecutor(self._threads)
        self._waiting: deque[tuple[str, Future[Parsed]]] = deque()

    def __iter__(self) -> Ahead[Parsed]:
        return self

    def __next__(self) -> tuple[str, Parsed]:
        wanted = self._threads + 1 - len(self._waiting)
        self._waiting.extend(map(self._start, islice(self._texts, wanted)))
        if not self._waiting:
            raise StopIteration
        text, parsed = self._waiting.popleft()
        return text, parsed.result()

    def lines(self) -> Generator[str]:
        """The next lines. Once this is closed, the iterator goes on after those that it gave."""
        for text, _ in self:
            rest = io.StringIO(text)
            try:
                yield from iter(rest.readline, "")
            finally:
                if text := rest.read():
                    self._waiting.appendleft(self._start(text))

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _start(self, text: str) -> tuple[str, Future[Parsed]]:
        return text, self._pool.submit(self._parse, text)

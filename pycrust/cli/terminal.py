"""Messages, progress bars and tables for people. Results go to stdout, all else to stderr."""

import re
import sys
import time
from collections.abc import Sequence
from typing import Any

import click

# Control characters, line separators, text-direction overrides, and bytes that were not text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a name cannot steer the terminal."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return printable(" ".join(line.strip() for line in text.splitlines()))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The lines of a table with its first column to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)])
        for row in rows
    ]


class Terminal:
    """Notes, and one progress bar at a time, which appears once a job has lasted a moment."""

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._bar: Any = None
        self._stage, self._since = "", 0.0

    def note(self, message: str) -> None:
        """Say something that the user should know, even under --quiet."""
        if self._bar is not None:
            self._bar.clear()
        click.echo(printable(message), err=True)

    def tell(self, message: str) -> None:
        if not self._quiet:
            self.note(message)

    def progress(self, stage: str, done: int, total: int) -> None:
        if self._quiet:
            return
        if stage != self._stage:
            self.close()
            self._stage, self._since = stage, time.monotonic()
        live = sys.stderr.isatty()
        if self._bar is None and time.monotonic() - self._since > (0.2 if live else 1):
            from tqdm import tqdm

            self._bar = tqdm(
                desc=stage,
                initial=done,
                total=total,
                leave=not live,
                mininterval=0.1 if live else 5,  # keep log files short
                bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
            )
        if self._bar is not None:
            if total != self._bar.total or done < self._bar.n:  # the job's next step
                self._bar.reset(total)
            self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar, self._stage = None, ""

"""What every reader takes and returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from pycrust.selection.run import usable_cores

Array = NDArray[Any]
Fault = Callable[[int, str], ValueError]  # words an error at a sample, with its file and line

DEFAULT_MODEL = "mobilenetv3_small_100.lamb_in1k"  # embeds a folder of images


@dataclass(frozen=True)
class Reading:
    """The user's answers to what a file cannot say about itself. None means: find out."""

    memory_limit: int = 2 << 30
    threads: int = field(default_factory=usable_cores)
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    encoding: str = "utf-8-sig"
    columns: str | None = None
    ignore: str | None = None
    fill_missing: bool = False
    label_spelling: str | None = None
    labels_are_classes: bool = False
    note: Callable[[str], None] = lambda message: None
    progress: Callable[[int, int], None] = lambda done, total: None


@dataclass
class Samples:
    """n samples: `features` is (n, d), and everything else has one entry a sample."""

    features: Array
    names: list[str] | None = None  # ids or file paths
    name_title: str = "id"
    lines: Array | None = None  # of a table, counted from 1
    pictures: Array | Sequence[str] | None = None  # (n, h, w[, c]) pixels or file paths
    extras: dict[str, Array] = field(default_factory=dict)  # labels, weights, embedding

    @property
    def skipped_lines(self) -> int:
        """The lines between a table's first and last sample that no index counts."""
        return (
            0 if self.lines is None else int(self.lines[-1] - self.lines[0]) + 1 - len(self.lines)
        )


def listing(names: Sequence[object], most: int = 6) -> str:
    """The first few names, quoted, for a message."""
    shown = ", ".join(repr(name) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")

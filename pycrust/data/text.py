"""Read the lines of a text file, which may be gzipped, in bounded memory."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

LONGEST_LINE = 1 << 24  # characters: room for a million columns
_LONGEST_CELL = 1 << 17  # the csv module's limit


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding) as file:
            yield file
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig')} text: save it as UTF-8, or pass its "
            "--encoding, such as cp1252 or utf-16"
        ) from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged or cut short ({error})") from error


def read_line(file: TextIO) -> str:
    if len(line := file.readline(LONGEST_LINE)) == LONGEST_LINE:
        raise ValueError(
            f"{file.name} has a line of over {LONGEST_LINE - 1:,} characters: it is damaged, or "
            "too wide for a table and belongs in a .npy file"
        )
    return line


def read_lines(file: TextIO, size: int, most: int) -> list[str]:
    """Read on to a line's end past `size` characters, and return the first `most` lines."""
    return list(islice(io.StringIO(file.read(size) + read_line(file)), most))


def read_block(file: TextIO, size: int) -> str:
    """Whole lines of about `size` characters, and the few more that close an open quote."""
    text, more = file.read(size) + read_line(file), ""
    if '"' in text and text.count('"') % 2:
        while len(more) < min(size, _LONGEST_CELL) and (line := read_line(file)):
            more += line
            if line.count('"') % 2:
                break
    return text + more


def each_line(file: TextIO) -> Iterator[str]:
    return iter(lambda: read_line(file), "")

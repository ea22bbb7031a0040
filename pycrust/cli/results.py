"""Write a table of results, whole or not at all, in the format that the file's name asks for."""

import csv
import io
import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pycrust.atomic import replacing
from pycrust.cli.terminal import printable
from pycrust.data.samples import Array, Samples

FORMAT_VERSION = 1
_ARRAY_NAMES = {"index": "indices", "weight": "weights", "label": "labels"}
_ARRAY_NAMES |= {"id": "ids", "path": "paths", "line": "lines", "size": "sizes"}


def identify(samples: Samples, rows: Array) -> dict[str, Array]:
    """The columns that say which samples `rows` are."""
    columns = {"index": rows}
    if samples.names is not None:
        columns[samples.name_title] = np.array([samples.names[row] for row in rows], dtype=str)
    elif samples.lines is not None and samples.skipped_lines:
        columns["line"] = samples.lines[rows]
    return columns


def write_results(path: Path, columns: Mapping[str, Array], facts: Mapping[str, Any]) -> None:
    """Write `columns` as .npz, .json, .tsv or .csv; .npy takes the indices alone."""
    suffix = path.suffix.lower()
    arrays: dict[str, Any] = {
        _ARRAY_NAMES.get(name, name): values for name, values in columns.items()
    }
    with replacing(path) as temporary, temporary.open("wb") as file:
        if suffix == ".npy":
            np.save(file, columns["index"])
        elif suffix == ".npz":
            scalars: Any = {name: value for name, value in facts.items() if np.isscalar(value)}
            np.savez(file, format_version=FORMAT_VERSION, **scalars, **arrays)
        elif suffix == ".json":
            lists = {name: values.tolist() for name, values in arrays.items()}
            file.write(json.dumps({"format_version": FORMAT_VERSION, **facts, **lists}).encode())
            file.write(b"\n")
        else:
            file.write(as_csv(columns, "\t" if suffix == ".tsv" else ",").encode())


def as_csv(columns: Mapping[str, Array], separator: str = ",") -> str:
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(zip(*map(_cells, columns.values()), strict=True))
    return text.getvalue()


def print_lines(lines: Iterable[str], end: str = "\n") -> None:
    """Write to stdout as the file system spells names, so that paths can be piped on."""
    data = memoryview(os.fsencode("".join(line + end for line in lines)))
    while data:  # a pipe that closes mid-write takes a part and raises nothing
        data = data[sys.stdout.buffer.write(data) :]
    sys.stdout.buffer.flush()


def _cells(values: Array) -> list[Any]:
    if values.dtype.kind == "f":
        return [f"{value:.10g}" for value in values.tolist()]
    if values.dtype.kind in "biu":
        return list(values.tolist())
    return [inert(str(value)) for value in values.tolist()]


def inert(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    text = printable(text)
    formula = text.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"-[\d.]+", text)
    return "'" + text if formula else text

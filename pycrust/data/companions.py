"""Read what accompanies the samples from a second file: labels, weights or an embedding."""

from dataclasses import replace

import numpy as np

from pycrust._common.labels import read_labels
from pycrust.data import arrays
from pycrust.data.kinds import check_format, is_table, split_source
from pycrust.data.labels import objection
from pycrust.data.samples import Array, Reading


def for_second_file(reading: Reading) -> Reading:
    """The layout options describe the main file alone."""
    return replace(reading, separator=None, header=None, columns=None, ignore=None)


def read_values(source: str, role: str, count: int, names: list[str] | None, how: Reading) -> Array:
    """One label or weight for each of `count` samples, matched by name where the file has names."""
    path, key = split_source(source)
    check_format(path)
    if is_table(path):
        from pycrust.data.joining import read_column

        return read_column(path, key, role, count, names, for_second_file(how))
    file = arrays.ArrayFile(path, how.memory_limit)
    fitting = [name for name, shape in file.shapes.items() if shape in ((count,), (count, 1))]
    candidates = list(file.shapes) if len(file.shapes) == 1 else fitting
    key = file.choose(key, candidates, f"pass --{role} {path}:NAME")
    return array_values(file, key, role, count, how)


def array_values(file: arrays.ArrayFile, key: str, role: str, count: int, how: Reading) -> Array:
    """The array under `key` as one label or weight a sample."""
    values = np.asarray(file.read(key))
    if values.shape in ((1, count), (count, 1)):
        values = values.ravel()
    if values.shape[:1] != (count,) or (role != "labels" and values.ndim > 1):
        raise ValueError(
            f"--{role}: {file.title(key)} has shape {values.shape}, but there are {count:,} samples"
        )
    if values.dtype.kind not in "biufSU":
        raise ValueError(
            f"--{role}: {file.title(key)} must hold numbers or text, not {values.dtype}"
        )
    if values.dtype.kind == "S":
        values = np.char.decode(values, "utf-8", "replace")
    if role != "labels":
        return values
    name = f"the labels in {file.title(key)}"
    labels = read_labels(values, count, name)
    if not labels.certain and (found := objection(labels, how)):
        raise ValueError(f"{name} {found}")
    values = labels.values
    whole = (
        values.dtype.kind == "f"
        and (abs(values) < np.float64(2**53)).all()
        and not (values % 1).any()
    )
    return values.astype(np.int64) if whole else values

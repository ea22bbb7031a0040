"""Load samples, with their labels, weights and embedding, from any supported file or folder.

The readers of tables and folders are imported on use: they take longer than a small job does.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from pycrust.data import arrays, companions, naming
from pycrust.data.kinds import check_format, is_file, is_table, split_source
from pycrust.data.samples import Array, Reading, Samples, listing

if TYPE_CHECKING:
    from pycrust.data.embedding import Embedder

FIND = "\0find"  # as the source of labels: the only column or array that is named like labels


def load(
    path: Path,
    sources: Mapping[str, str] | None = None,
    *,
    key: str | None = None,
    folder_classes: bool = True,
    reading: Reading | None = None,
    embedder: Embedder | None = None,
) -> Samples:
    """Read the samples at `path`, under `key` if the file holds several arrays.

    `sources` maps "labels", "weights" and "embedding" to where each is: a column or array of the
    same file, FILE, or FILE:NAME. They come back in `Samples.extras`, one entry a sample. A
    folder's sub-folders are its labels, unless `folder_classes` is false.
    """
    reading, pending = reading or Reading(), dict(sources or {})
    if not path.is_dir():
        check_format(path)
    if key and (path.is_dir() or is_table(path)):
        raise ValueError(f"--key names an array, but {path} has none; a table takes --columns")
    if path.is_dir():
        return _load_folder(path, pending, folder_classes, reading, embedder)
    if is_table(path):
        samples = _load_table(path, pending, reading)
    else:
        samples = _load_arrays(path, key, pending, reading)
    samples.extras |= _second_files(pending, len(samples.features), samples.names, reading)
    return samples


def _load_table(path: Path, pending: dict[str, str], reading: Reading) -> Samples:
    from pycrust.data import columns
    from pycrust.data.labels import PARSERS
    from pycrust.data.layout import find_layout
    from pycrust.data.table import read_table

    layout = find_layout(path, reading)
    places = {}
    if pending.get("labels") == FIND:
        found = [layout.name(column) for column in columns.label_columns(layout)]
        pending["labels"] = _only_labels(found, path, "COLUMN", reading)
    for role in PARSERS:
        if role in pending and not is_file(pending[role]):
            places[role] = columns.find_column(layout, pending.pop(role), f"--{role}")
    features, ids = columns.choose_features(layout, list(places.values()), reading)
    wanted = {*places.values(), *([] if ids is None else [ids])}
    table = read_table(layout, features, sorted(wanted), reading)
    if not (reading.columns or columns.label_columns(layout) or "labels" in places):
        columns.refuse_unnamed_labels(layout, features, table.features)
    names = None if ids is None else list(map(str.strip, table.texts[ids]))
    samples = Samples(table.features, names, lines=table.lines)
    for role, column in places.items():
        fault = layout.faults(table.lines, column)
        samples.extras[role] = PARSERS[role](table.texts[column], reading, fault)
    return samples


def _load_arrays(path: Path, key: str | None, pending: dict[str, str], reading: Reading) -> Samples:
    file = arrays.ArrayFile(path, reading.memory_limit)
    inside = {
        role: file.choose(source, [], f"--{role} takes one of them, or a file")
        for role, source in pending.items()
        if source != FIND and not is_file(source)
    }
    free = [name for name in file.shapes if name not in inside.values()]
    tall = [n for n in free if len(file.shapes[n]) > 1 and not naming.is_label(n)]
    key = file.choose(key, tall or free, "pass --key with the one that holds the samples")
    array = file.read(key)
    samples = Samples(arrays.as_rows(array, file.title(key), reading.memory_limit))
    samples.pictures = _as_pictures(array)
    count = len(array)
    found = [n for n in free if n != key and naming.is_label(n) and file.shapes[n][:1] == (count,)]
    if pending.get("labels") == FIND:
        inside["labels"] = _only_labels(found, path, "NAME", reading)
    elif found and "labels" not in pending:
        reading.note(f"Not using the labels {listing(found)}: --labels would.")
    for role, name in inside.items():
        del pending[role]
        if role == "embedding":
            rows = arrays.as_rows(file.read(name), file.title(name), reading.memory_limit)
            samples.extras[role] = _checked(rows, file.title(name), count)
        else:
            samples.extras[role] = companions.array_values(file, name, role, count, reading)
    return samples


def _load_folder(
    folder: Path,
    pending: dict[str, str],
    classes: bool,
    reading: Reading,
    embedder: Embedder | None,
) -> Samples:
    from pycrust.data.datasets import rows as known
    from pycrust.data.datasets import vision
    from pycrust.data.embedding import Embedder
    from pycrust.data.folders import folder_labels, list_images

    embedder, needed = embedder or Embedder(), pending.get("labels") == FIND
    if needed:
        del pending["labels"]
    name, folder = vision.recognise(folder) or ("", folder)
    if vision.comes_as_arrays(name):
        x, labels = known.training_set(name, folder, reading)
        extras = {"labels": labels} if classes else {}
        extras |= _second_files(pending, len(x), None, reading)
        return Samples(known.of_arrays(x, embedder, reading), pictures=x, extras=extras)
    paths = list_images(folder, reading)
    extras = _second_files(pending, len(paths), paths, reading)  # fail before the slow part
    if classes and "labels" not in extras:
        if (found := folder_labels(folder, paths)) is not None:
            extras["labels"] = found
        elif needed:
            raise ValueError(f"{folder} has no labels: give each class a sub-folder, or --labels")
    if (chips := known.chips(paths, reading)) is not None:
        features = known.of_chips(chips, embedder, reading)
        return Samples(features, names=paths, name_title="path", pictures=chips, extras=extras)
    features, readable = embedder.embed(paths, reading)
    if len(readable) < len(paths):
        paths = [paths[index] for index in readable]
        extras = {role: values[readable] for role, values in extras.items()}
    return Samples(features, names=paths, name_title="path", pictures=paths, extras=extras)


def _second_files(
    sources: Mapping[str, str], count: int, names: list[str] | None, reading: Reading
) -> dict[str, Array]:
    extras = {}
    for role, source in sources.items():
        if role == "embedding":
            path, key = split_source(source)
            check_format(path)
            rows = load(path, key=key, reading=companions.for_second_file(reading)).features
            extras[role] = _checked(rows, source, count)
        else:
            extras[role] = companions.read_values(source, role, count, names, reading)
    return extras


def _checked(embedding: Array, title: str, count: int) -> Array:
    if len(embedding) != count:
        raise ValueError(
            f"--embedding: {title} has {len(embedding):,} rows, but there are {count:,} samples"
        )
    return embedding


def _only_labels(found: list[str], path: Path, kind: str, reading: Reading) -> str:
    if len(found) != 1:
        problem = f"{listing(found)} could all be labels" if found else "nothing is named as labels"
        raise ValueError(f"in {path}, {problem}: pass --labels {kind} or --labels FILE")
    reading.note(f"Using {found[0]!r} as the labels.")
    return found[0]


def _as_pictures(array: Array) -> Array | None:
    """`array` as (n, h, w, c) with 1, 3 or 4 channels, if it holds images."""
    if array.ndim == 3:
        array = array[..., None]
    elif array.ndim == 4 and array.shape[3] not in (1, 3, 4):
        array = array.transpose(0, 2, 3, 1)
    fits = array.ndim == 4 and array.shape[3] in (1, 3, 4) and min(array.shape[1:3]) >= 4
    return array if fits else None

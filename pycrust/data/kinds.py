"""Tell the kind of an input from its name, without importing any reader."""

import os
from pathlib import Path

ARRAYS = (".npy", ".npz", ".safetensors")
TABLES = (".csv", ".tsv", ".tab", ".txt", ".data")
IMAGES = tuple(".avif .bmp .gif .jfif .jpeg .jpg .pgm .png .ppm .tif .tiff .webp".split())  # noqa: SIM905


def is_table(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(TABLES)


def is_file(source: str) -> bool:
    """Whether the user means a second file, which may be missing, rather than a name inside."""
    path = split_source(source)[0]
    known = is_table(path) or path.suffix.lower() in ARRAYS
    return known or (bool(path.suffix) and path.is_file())


def split_source(source: str) -> tuple[Path, str | None]:
    """FILE or FILE:NAME as a path and a name."""
    path, colon, name = source.rpartition(":")
    if colon and not os.path.exists(source) and os.path.isfile(path):
        return Path(path), name
    return Path(source), None


def check_format(path: Path) -> None:
    """Refuse a file that no reader takes."""
    if not path.exists():
        raise FileNotFoundError(f"there is no file {path}")
    if path.suffix.lower() in (".pkl", ".pickle", ".pt", ".pth", ".joblib"):
        raise ValueError(
            f"{path} is a pickle, which can run code when loaded: save it as .npy or .safetensors"
        )
    if not path.is_file() or not (is_table(path) or path.suffix.lower() in ARRAYS):
        raise ValueError(f"cannot read {path}: give a .npy, .npz, .safetensors, .csv or .tsv file")

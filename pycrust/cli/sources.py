"""How commands name a data set, and the options that say how to read its folder."""

import os
from pathlib import Path
from typing import Any

import click

_PREFIX = "torchvision:"
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


class _Source(click.Path):
    """A file or a folder; or torchvision:NAME, which is downloaded on first use."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if isinstance(value, str) and value.startswith(_PREFIX):
            from pycrust.data.datasets.vision import download

            root = Path(os.environ.get("PYCRUST_DATA") or Path.home() / ".cache" / "pycrust")
            name = value.removeprefix(_PREFIX).lower()
            return download(name, root / name)
        return super().convert(value, param, ctx)


SOURCE = _Source(exists=True, path_type=Path)
MASKS = click.option("--masks", type=_FOLDER, help="A folder with a SARBake mask for each image.")
SPECKLED = click.option("--speckled", type=_FOLDER, help="A folder of paired, speckled images.")
CROP = click.option(
    "--crop",
    type=click.IntRange(8, 1024),
    help="Cut this square out of each image file's centre.  [default for MSTAR: 96]",
)

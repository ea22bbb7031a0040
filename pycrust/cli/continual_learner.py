"""`pycrust continual learn` and `predict`: a learner that lives in a file."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from pycrust.atomic import locked
from pycrust.cli.inputs import choice
from pycrust.cli.results import as_csv, print_lines
from pycrust.cli.sources import CROP
from pycrust.cli.sweeps import DEVICE, QUIET, open_terminal, usable_device
from pycrust.data import cells
from pycrust.data.folders import folder_labels, list_images
from pycrust.data.samples import listing

if TYPE_CHECKING:
    from pycrust.continual import Learner

PRESET = choice("small", "pretrained", "paper")
_NEW: dict[str, Any] = {"preset": "small", "method": "robust", "memory": 200, "seed": 0}
_NEW |= {"size": None, "epochs": None, "crop": None}
_IMAGES_AT_ONCE = 512


@click.command("learn", short_help="Learn a folder of images into a saved learner.")
@click.argument("file", metavar="LEARNER", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--preset", type=PRESET, help="For photographs, take pretrained.  [default: small]")
@click.option("-m", "--method", help="As for `run`.  [default: robust]")
@click.option("--memory", type=click.IntRange(1), help="Images to keep.  [default: 200]")
@click.option(
    "--size", type=click.IntRange(16, 1024), help="The images' side, if not the preset's."
)
@CROP
@click.option("--epochs", type=click.IntRange(2), help="For each folder, if not the preset's.")
@click.option("--seed", type=click.IntRange(0, 2**31), help="[default: 0]")
@DEVICE
@QUIET
def learn(*, file: Path, folder: Path, device: str, quiet: bool, **options: Any) -> None:
    """Learn FOLDER as the next experience of the file LEARNER, which is made if it is new.

    Each sub-folder is a class, new or known; a folder without any is one class, of its own name.
    The options, and how images are prepared, are fixed when LEARNER is made. Simultaneous runs on
    one LEARNER take turns.
    """
    device, (terminal, reading) = usable_device(device), open_terminal(quiet)
    from pycrust.cli.learner_notes import framing_for
    from pycrust.experiments.datasets import read_images

    waiting = partial(terminal.tell, f"Waiting for another run to finish with {file}.")
    click.get_current_context().with_resource(locked(file, "learn", waiting=waiting))
    paths = list_images(folder, reading)
    found = folder_labels(folder, paths)
    labels = [cells.clean(folder.resolve().name)] * len(paths) if found is None else found.tolist()
    given = {name: value for name, value in options.items() if value is not None}
    learner = _load(file, device) if file.exists() else _make(file, _NEW | given, paths, device)
    notes = learner.notes
    for name, value in given.items():
        if value != notes["options"][name]:
            raise ValueError(f"--{name} is fixed once {file} is made, and {value} is not its value")

    added = sorted(set(labels) - set(notes["classes"]))
    notes["classes"] += added
    numbers = {name: number for number, name in enumerate(notes["classes"])}
    x = read_images(paths, framing_for(learner, paths, reading), notes["side"], reading)
    y = np.array([numbers[name] for name in labels])
    learner.learn((x, y), progress=partial(terminal.progress, "Learning"))
    learner.save(file)
    terminal.close()
    terminal.tell(
        f"Learned {len(paths):,} images, with {listing(added) or 'no class'} new. "
        f"{file} knows {len(numbers):,} classes and keeps {len(learner.buffer):,} images."
    )


@click.command("predict", short_help="Classify images with a saved learner.")
@click.argument(
    "file", metavar="LEARNER", type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.argument("images", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@DEVICE
@QUIET
def predict(*, file: Path, images: tuple[Path, ...], device: str, quiet: bool) -> None:
    """Print the path, class and confidence of each of IMAGES, files or folders, as CSV."""
    device, (terminal, reading) = usable_device(device), open_terminal(quiet)
    from pycrust.cli.learner_notes import framing_for
    from pycrust.data.samples import Reading
    from pycrust.experiments.datasets import read_images

    learner, parts = _load(file, device), []
    paths = [p for at in images for p in (list_images(at, reading) if at.is_dir() else [str(at)])]
    framing, side = framing_for(learner, paths, reading), learner.notes["side"]
    for start in range(0, len(paths), _IMAGES_AT_ONCE):
        terminal.progress("Predicting", start, len(paths))
        x = read_images(paths[start : start + _IMAGES_AT_ONCE], framing, side, Reading())
        parts.append(learner.probabilities(x))
    terminal.close()
    probabilities = np.concatenate(parts)
    columns = {
        "path": np.array(paths),
        "class": np.array(learner.notes["classes"])[probabilities.argmax(1)],
        "confidence": probabilities.max(1).astype(np.float64).round(4),
    }
    print_lines([as_csv(columns)], end="")


def _make(file: Path, options: dict[str, Any], paths: list[str], device: str) -> Learner:
    from pycrust.cli.learner_notes import new_notes
    from pycrust.continual import METHODS
    from pycrust.experiments.continual_presets import PRESETS
    from pycrust.selection.checks import one_of

    one_of(options["method"], "--method", list(METHODS))
    preset = PRESETS[options["preset"]]
    side = options["size"] or preset.side
    chosen = {name: options[name] for name in ("method", "memory", "seed", "epochs")}
    learner = preset.learner((3, side, side), 2, device=device, **chosen)
    learner.notes = new_notes(options, side, paths)
    learner._revisions.expect(file)  # to be still absent when the lesson is over
    return learner


def _load(file: Path, device: str) -> Learner:
    from pycrust.cli.learner_notes import upgraded
    from pycrust.continual import Learner
    from pycrust.experiments.continual_presets import PRESETS

    notes = upgraded(Learner.read_notes(file), file)
    preset, side = PRESETS[notes["options"]["preset"]], notes["side"]
    model = preset.network((3, side, side), 2, fresh=False).to(device)
    learner = Learner.load(file, model, augment=preset.augment)
    learner.notes = upgraded(learner.notes, file)
    return learner

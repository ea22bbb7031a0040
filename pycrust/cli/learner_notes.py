"""What `pycrust continual learn` stores beside a learner: options, classes, the images' framing."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pycrust.continual import Learner
from pycrust.data import phoenix
from pycrust.data.datasets.files import Framing, are_chips, has_a_chips_size
from pycrust.data.pictures import file_scales
from pycrust.data.samples import Array, Reading
from pycrust.data.scaling import Scales
from pycrust.experiments.datasets import read_images

VERSION = 2
_UNKNOWN = "unknown"  # the crop in version 1, which went by each file's name
_COMPARED = 64  # images, to guess that crop
_CLEARLY = 0.05  # of correlation; on MSTAR, a crop that was wrong gained up to 0.035
_SLACK = 0.1  # of a scale's range, by which later frames may pass it without a note


def new_notes(options: dict[str, Any], side: int, paths: Sequence[str]) -> dict[str, Any]:
    """For a learner whose first images are at `paths`."""
    crop = options["crop"] or (phoenix.CROP if are_chips(paths) else None)
    framing: dict[str, Any] = {"side": side, "crop": crop, "scales": {}}
    return {"version": VERSION, "options": options | {"crop": crop}, "classes": [], **framing}


def upgraded(notes: dict[str, Any], file: Path) -> dict[str, Any]:
    """The `notes` of `file`, of any earlier version, in today's form."""
    if not {"options", "side", "classes"} <= notes.keys():
        raise ValueError(f"{file} was not made by this command: load it in Python, with its model")
    if "version" not in notes:
        framing = {"crop": _UNKNOWN, "scales": {}}
        return notes | {"version": VERSION, "options": notes["options"] | {"crop": None}, **framing}
    if notes["version"] != VERSION:
        raise ValueError(f"{file} was made by a later version of pycrust: upgrade to read it")
    return notes


def framing_for(learner: Learner, paths: Sequence[str], reading: Reading) -> Framing:
    """The learner's own. Its notes take the scale of a kind of frame that it has not met yet."""
    notes, found = learner.notes, file_scales(paths, reading)
    scales = notes["scales"] = {**found, **notes["scales"]}
    _note_saturation(found, scales, reading)
    if notes["crop"] != _UNKNOWN:
        return Framing(notes["side"], notes["crop"], scales)
    whole = Framing(notes["side"], None, scales)
    cropped = replace(whole, crop=phoenix.CROP)
    chips = are_chips(paths) or _fit_better(cropped, whole, paths, learner.buffer.x.numpy())
    return cropped if chips else whole


def _note_saturation(found: Scales, scales: Scales, reading: Reading) -> None:
    for kind, (low, high) in found.items():
        black, white = scales[kind]
        if max(black - low, high - white) > _SLACK * (white - black):
            reading.note(
                f"These frames suit a scale from {low:g} to {high:g}, but the learner's runs from "
                f"{black:g} to {white:g}: values beyond it saturate."
            )


def _fit_better(cropped: Framing, whole: Framing, paths: Sequence[str], kept: Array) -> bool:
    """Whether the files may be chips, and are clearly more like the `kept` images when cropped."""
    some = paths[:: max(1, len(paths) // _COMPARED)]
    if not len(kept) or not _is_grey(kept) or not all(map(has_a_chips_size, some)):
        return False
    known, likeness = _standardised(kept), []
    for framing in (cropped, whole):
        images = read_images(some, framing, kept.shape[-1], Reading())
        likeness.append((_standardised(images) @ known.T).max(1).mean())
    return bool(likeness[0] > likeness[1] + _CLEARLY)


def _is_grey(images: Array) -> bool:
    return bool((images == images[:, :1]).all())


def _standardised(images: Array) -> Array:
    rows = images[:, 0].reshape(len(images), -1).astype(np.float32)
    rows -= rows.mean(1, keepdims=True)
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6))

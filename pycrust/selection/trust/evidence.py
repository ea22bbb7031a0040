"""Check and gather all that bears on a set of labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pycrust.selection.arrays import Bools, Floats, Ints, Rows, as_rows
from pycrust.selection.gradients import Gradients
from pycrust.selection.run import Run
from pycrust.selection.space import Space, as_space

_LOWEST_LOGIT = -1e4  # below the largest; its chance is 0


@dataclass(frozen=True)
class Opinion:
    """A model's outputs for n samples, with columns[c] for class code c.

    They are probabilities from a model that has not seen the labels if `held_out`, and otherwise
    the logits of one that may have.
    """

    outputs: Rows
    columns: Ints
    held_out: bool

    def logits(self, rows: Ints, codes: Ints) -> Floats:
        values = self.outputs.read(rows)[:, self.columns[codes]]
        values = values.astype(np.result_type(values, np.float32), copy=False)
        if self.held_out:
            values = np.log(np.maximum(values, 1e-30, out=values), out=values)
        values -= values.max(1, keepdims=True)
        return np.ascontiguousarray(np.maximum(values, _LOWEST_LOGIT, out=values), np.float32)


@dataclass(frozen=True)
class Evidence:
    """Class codes, the space to judge them in, and a model's opinion if there is one.

    Attributes:
        shaped: the space is the features of the model, which may have trained on these labels.
        believed: given where more classes may be yet to come: the labels that have passed before.
        curated: the rows were chosen with their labels in view, as a stream's delegates are.
        copied_bytes: the memory that this holds beyond the caller's arrays.
    """

    codes: Ints
    space: Space
    opinion: Opinion | None = None
    shaped: bool = False
    believed: Bools | None = None
    curated: bool = False
    copied_bytes: int = 0


def gather(
    data: Any, codes: Ints, metric: str, embedding: Any, run: Run, probabilities: Any = None
) -> Evidence:
    """The evidence of `embedding`, or else of `data`: a `Space`, `Gradients` or plain rows."""
    opinion = _own_opinion(data, codes, run) if isinstance(data, Gradients) else None
    shaped = opinion is not None and embedding is None
    if probabilities is not None:
        opinion, shaped = _held_out_opinion(probabilities, codes, run), False
    if embedding is not None:
        # "precomputed" describes `data`; an embedding always holds coordinates.
        space = as_space(embedding, metric.replace("precomputed", "euclidean"), "embedding", run)
        _check_length(len(space), "embedding", codes)
    elif isinstance(data, Space):
        space = data
    else:
        space = as_space(
            data.features if isinstance(data, Gradients) else data, metric, "data", run
        )
    copied = space.features.copied_bytes * (space is not data)
    copied += opinion.outputs.copied_bytes if opinion else 0
    return Evidence(codes, space, opinion, shaped, copied_bytes=copied)


def _own_opinion(gradients: Gradients, codes: Ints, run: Run) -> Opinion | None:
    """None if the codes are other classes than those of the model."""
    columns = np.zeros(codes.max(initial=-1) + 1, np.int64)
    columns[codes] = gradients.labels
    if (columns[codes] != gradients.labels).any() or len(set(columns.tolist())) < len(columns):
        return None
    return Opinion(as_rows(gradients.logits, "logits", run), columns, held_out=False)


def _held_out_opinion(probabilities: Any, codes: Ints, run: Run) -> Opinion:
    outputs, classes = as_rows(probabilities, "probabilities", run), codes.max(initial=-1) + 1
    _check_length(outputs.shape[0], "probabilities", codes)
    if len(codes) and outputs.shape[1] != classes:
        raise ValueError(
            f"probabilities must have a column for each of the {classes} classes that occur, in "
            f"the sorted order of their labels; got {outputs.shape[1]}"
        )
    if outputs.lowest < -1e-6 or outputs.magnitude > 1.001:
        worst = outputs.lowest if outputs.lowest < -1e-6 else outputs.magnitude
        raise ValueError(f"probabilities must be from 0 to 1, got {worst:g}; logits need a softmax")
    return Opinion(outputs, np.arange(classes), held_out=True)


def _check_length(length: int, name: str, codes: Ints) -> None:
    if length != len(codes):
        raise ValueError(f"{name} must have one row for each of {len(codes)} samples, got {length}")

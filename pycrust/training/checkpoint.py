"""A learner's state in one safetensors file: versioned, checksummed, atomic and free of pickles."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from pycrust.selection.sealed import Format, Revisions

Groups = Mapping[str, Mapping[str, Tensor]]


def save(
    path: str | os.PathLike[str],
    kind: str,
    version: int,
    groups: Groups,
    facts: Mapping[str, Any],
    revisions: Revisions | None = None,
) -> None:
    """Write `groups` of named tensors, such as a model's state dict, and `facts` as JSON."""
    tensors = {}
    for group, members in groups.items():
        for name, value in members.items():
            if not isinstance(value, Tensor):
                raise TypeError(f"{group}: {name} must be a tensor, got {type(value).__name__}")
            # A copy each, since the format refuses tied weights.
            tensors[f"{group}/{name}"] = value.detach().to("cpu", copy=True).contiguous()
    revisions = Revisions() if revisions is None else revisions
    _format(kind, version).write(path, tensors, json.dumps(facts, sort_keys=True), revisions)


def check_unchanged(
    path: str | os.PathLike[str], kind: str, version: int, revisions: Revisions
) -> None:
    """Refuse now, ahead of long work, a file that `save` would refuse afterwards."""
    _format(kind, version).check_unchanged(path, revisions)


def load(
    path: str | os.PathLike[str], kind: str, version: int, revisions: Revisions | None = None
) -> tuple[dict[str, dict[str, Tensor]], dict[str, Any]]:
    """The groups and facts of a file of this `kind`; a group that had no tensors is empty."""
    revisions = Revisions() if revisions is None else revisions
    tensors, text = _format(kind, version).read(path, revisions)
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        group, _, member = name.partition("/")
        groups[group][member] = tensor.clone()  # not the mapped file
    return groups, json.loads(text)


def _format(kind: str, version: int) -> Format:
    return Format(kind, str(version), kind, "torch", ("kind", "facts", "sha256"), _digest)


def _digest(tensors: Mapping[str, Tensor], text: str) -> str:
    digest = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()

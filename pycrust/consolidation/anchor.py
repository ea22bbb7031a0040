"""A quadratic pull towards earlier parameter values, which outlasts a growing head."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from pycrust.consolidation.terms import widened
from pycrust.locks import Synchronized, synchronized

_PARTS = ("importance", "centre")


def corner(tensor: Tensor, like: Tensor) -> Tensor:
    """The part of `tensor` that was there when it had the shape of `like`."""
    return tensor if tensor.shape == like.shape else tensor[tuple(map(slice, like.shape))]


def grown(old: Tensor | None, like: Tensor) -> Tensor:
    """`old` in a new tensor such as `like`, with zeros wherever that is larger."""
    new = torch.zeros_like(like)
    if old is not None:
        corner(new, old).copy_(old)
    return new


class Anchor(Synchronized):
    """floor + Σ importance·(θ − centre)², over the parameters θ of `network`.

    Parameters are looked up by name on each call, because growing a layer replaces them.

    Attributes:
        version: of the state dict that the owner writes.
        mean: of the importances that are not zero, so that unused parameters do not count.
    """

    def __init__(self, network: nn.Module, version: int = 1) -> None:
        self.network, self.version = network, version
        self.importance: dict[str, Tensor] = {}
        self.centre: dict[str, Tensor] = {}
        self.floor = self.mean = 0.0

    def distance(self, most: float | None = None) -> Tensor:
        """The sum, with importances cut to `most`.

        Takes no lock, which torch could not compile: changes replace all parts at once.
        """
        importances, centres, floor = self.importance, self.centre, self.floor
        like = next(self.network.parameters(), torch.empty(0))
        terms = [torch.full((), floor, device=like.device)]
        for name, parameter in self.held(centres).items():
            centre = centres[name] = centres[name].to(parameter.device)
            importance = importances[name] = importances[name].to(parameter.device)
            if most is not None:
                importance = importance.clamp(max=most)
            gap = corner(parameter, centre) - centre
            terms.append((gap * gap * importance).sum().to(like.device))
        return torch.stack(terms).sum()

    @synchronized
    def move(self, importance: Mapping[str, Tensor], *, keep: float) -> None:
        """Centre on the present values, with `importance` plus `keep` times the old one."""
        totals, centres = self._moved(importance, keep)
        self._replace(totals, centres, 0.0)

    @torch.inference_mode(False)
    def _moved(
        self, importance: Mapping[str, Tensor], keep: float
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        held = self.held(self.centre if keep else {}) | self.held(importance)
        centres = {name: widened(parameter.detach()).clone() for name, parameter in held.items()}
        totals = {name: grown(importance.get(name), centre) for name, centre in centres.items()}
        if keep:
            for name, old in self.importance.items():
                corner(totals[name], old).add_(old.to(totals[name]), alpha=keep)
        for total in totals.values():
            total.clamp_(min=0)  # a negative importance would push the parameter away
        return totals, centres

    @synchronized
    @torch.inference_mode(False)
    def add(self, importance: Mapping[str, Tensor]) -> None:
        """Add a pull towards the present values, and keep those towards earlier ones.

        A sum of quadratics is one quadratic, so the cost does not grow with their number.
        """
        (totals, centres), floors = self._moved(importance, 1), [self.floor]
        for name, old in self.importance.items():
            total, centre = corner(totals[name], old), corner(centres[name], old)
            gap = self.centre[name].to(centre) - centre
            share = torch.where(total > 0, old.to(total) / total, 0)
            new = corner(grown(importance.get(name), centres[name]), old)
            floors.append(float((new * share * gap.square()).sum()))
            centre.addcmul_(share, gap)
        self._replace(totals, centres, math.fsum(floors))

    def _replace(
        self, importance: dict[str, Tensor], centre: dict[str, Tensor], floor: float
    ) -> None:
        total = math.fsum(float(values.sum()) for values in importance.values())
        count = sum(int(values.count_nonzero()) for values in importance.values())
        mean = total / max(count, 1)
        self.importance, self.centre, self.floor, self.mean = importance, centre, floor, mean

    @synchronized
    def state_dict(self) -> dict[str, Tensor]:
        state = {
            "version": torch.tensor(self.version),
            "floor": torch.tensor(self.floor, dtype=torch.float64),
        }
        for part in _PARTS:
            for name, tensor in getattr(self, part).items():
                state[f"{part}.{name}"] = tensor.clone(memory_format=torch.contiguous_format)
        return state

    @synchronized
    @torch.inference_mode(False)
    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Raises ValueError, with nothing changed, if `state` is damaged or another network's."""
        check_version(state, self.version, "floor")
        importance, centre = (entries(state, part) for part in _PARTS)
        for name in importance.keys() | centre.keys():
            weights, values = importance.get(name), centre.get(name)
            if weights is None or values is None or weights.shape != values.shape:
                raise ValueError(f"state is damaged: the entries of {name} do not match")
            if not ((weights >= 0) & weights.isfinite() & values.isfinite()).all():
                raise ValueError(f"state is damaged: {name} has NaN, infinite or negative entries")
        self.held(centre)
        self._replace(importance, centre, float(state["floor"]))

    def held(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The parameters that `tensors` are about. To skip one would weaken the pull unseen."""
        present = dict(self.network.named_parameters(remove_duplicate=False))
        for name, tensor in tensors.items():
            if name not in present:
                raise ValueError(f"model has no parameter {name}, which was consolidated")
            old, new = tuple(tensor.shape), tuple(present[name].shape)
            if len(old) != len(new) or any(a > b for a, b in zip(old, new, strict=True)):
                raise ValueError(
                    f"model: {name} was {old} when it was consolidated and is {new}; "
                    "a parameter may only grow"
                )
        # In the model's order, not a file's, so that sums round alike after a restart.
        return {name: parameter for name, parameter in present.items() if name in tensors}


def entries(state: Mapping[str, Tensor], part: str) -> dict[str, Tensor]:
    """Copies of the tensors that `state` holds under "part.name", by name."""
    return {
        key.removeprefix(f"{part}."): tensor.detach().clone()
        for key, tensor in state.items()
        if key.startswith(f"{part}.")
    }


def check_version(state: Mapping[str, Tensor], version: int, *keys: str) -> None:
    """Refuse a state dict whose format is newer than `version`, or that lacks any of `keys`."""
    if not {"version", *keys} <= state.keys():
        raise ValueError(f"state must come from state_dict(), got the keys {list(state)[:3]}")
    if not 1 <= int(state["version"]) <= version:
        raise ValueError(
            f"state has format version {int(state['version'])}, "
            f"but this pycrust reads up to version {version}"
        )

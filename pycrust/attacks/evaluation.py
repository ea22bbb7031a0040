"""Accuracy on clean samples, under each attack, and under the worst attack for each sample."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pycrust.attacks import crafting
from pycrust.attacks.target import Target, attacking
from pycrust.attacks.walk import Plan
from pycrust.models.arguments import amount
from pycrust.models.reader import Reader
from pycrust.selection import checks
from pycrust.selection.arrays import Bools
from pycrust.selection.progress import Poll, Progress

ROAL_ATTACKS = ("pgd", "jitter", "fab", "vni_fgsm", "pgd_l2")


@dataclass(frozen=True, eq=False)
class Report:
    """The outcome of `evaluate`.

    Attributes:
        correct: for each sample, whether the model gets it right as it is.
        survived: for each attack, whether it is right as it is and at every point tried.
    """

    correct: Bools
    survived: dict[str, Bools]

    @property
    def clean(self) -> float:
        return float(self.correct.mean())

    @property
    def robust(self) -> dict[str, float]:
        """The accuracy under each attack."""
        return {name: float(mask.mean()) for name, mask in self.survived.items()}

    @property
    def worst_case(self) -> float:
        """The share of samples that survive every attack."""
        return float(np.all([self.correct, *self.survived.values()], axis=0).mean())

    def __repr__(self) -> str:
        robust = ", ".join(f"{name!r}: {value:.4g}" for name, value in self.robust.items())
        return (
            f"Report(clean={self.clean:.4g}, robust={{{robust}}}, worst_case={self.worst_case:.4g})"
        )


def evaluate(
    model: nn.Module,
    x: Any,
    y: Any,
    attacks: Iterable[str] = (*ROAL_ATTACKS, "apgd_multi"),
    *,
    eps: float = crafting.EPS,
    eps_l2: float = crafting.EPS_L2,
    steps: int | None = None,
    bounds: Any = crafting.UNIT,
    seed: int = 0,
    batch_size: int | None = None,
    head: str | nn.Module | None = None,
    progress: bool | Callable[[int, int], object] | None = None,
) -> Report:
    """Attack every sample that `model` gets right, and stop on each as soon as it is fooled.

    Args:
        attacks: names from `ATTACKS`. Each one's result is independent of the others. By
            default the RoAL paper's five, and "apgd_multi", without which `worst_case` can be far
            too high.
        eps, eps_l2: the budgets of the L∞ attacks and of "pgd_l2".
        steps: of every attack. None gives "apgd_multi" 100 and the others 10.
        progress: True for a bar on standard error, or a function of (done, total).

    The other arguments are those of `pgd`. Only a few batches are on the model's device at once.
    """
    names = attack_names(attacks)
    eps, eps_l2 = amount(eps, "eps"), amount(eps_l2, "eps_l2")
    steps = None if steps is None else checks.integer(steps, "steps", 1)
    seed = checks.integer(seed, "seed", 0)
    meter, survived = Progress(progress), {}
    with attacking(model, seed) as network:
        x, y, limits = crafting.checked(x, y, bounds)
        if not len(x):
            raise ValueError("x must hold at least one sample, got none")
        target = Target(Reader(network, x, head), x, y, batch_size)
        correct = crafting.judge(target, x)
        with meter.stage("attacking", len(names) * len(x)) as poll:
            for done, name in enumerate(names):
                budget = eps_l2 if name == "pgd_l2" else eps
                random = crafting.generator(seed, target)
                plan = Plan(target, limits, budget, _steps(name, steps), random, True)
                survived[name] = _survivors(name, plan, x, correct, poll, done * len(x))
    return Report(correct.numpy(), survived)


def attack_names(attacks: Iterable[str]) -> tuple[str, ...]:
    names = [attacks] if isinstance(attacks, str) else attacks
    if not isinstance(names, Iterable):
        raise TypeError(f"attacks must be a list of names, got {attacks!r:.60}")
    return tuple(dict.fromkeys(checks.one_of(name, "attacks", crafting.ATTACKS) for name in names))


def _steps(name: str, given: int | None) -> int:
    if name == "fgsm":
        return 1
    return given or (crafting.MULTI_STEPS if name == "apgd_multi" else crafting.STEPS)


def _survivors(
    name: str, plan: Plan, x: Tensor, correct: Tensor, poll: Poll | None, done: int
) -> Bools:
    survived = correct.clone()

    def strike(block: Tensor, _points: Tensor, fooled: Tensor) -> None:
        survived[block] = ~fooled.cpu()
        if poll:
            poll(done + int(block[-1]))

    crafting.walk_blocks(name, plan, x, torch.nonzero(correct)[:, 0], strike)
    if poll:
        poll(done + len(x))
    return survived.numpy()

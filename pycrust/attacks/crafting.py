"""The attacks as functions from samples to adversarial samples."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from pycrust.attacks.ascent import Fgsm, Jitter, Pgd, PgdL2
from pycrust.attacks.boundary import Fab
from pycrust.attacks.inputs import Bounds, pairs
from pycrust.attacks.momentum import Apgd, ApgdMulti, VniFgsm
from pycrust.attacks.target import Target, attacking, misclassified
from pycrust.attacks.walk import Plan, Walk
from pycrust.models.arguments import amount
from pycrust.models.reader import Reader
from pycrust.selection import checks

WALKS: dict[str, type[Walk]] = {
    "fgsm": Fgsm,
    "pgd": Pgd,
    "pgd_l2": PgdL2,
    "jitter": Jitter,
    "fab": Fab,
    "vni_fgsm": VniFgsm,
    "apgd": Apgd,
    "apgd_multi": ApgdMulti,
}
ATTACKS = tuple(WALKS)
EPS, EPS_L2, STEPS, UNIT = 8 / 255, 1.0, 10, (0.0, 1.0)
MULTI_STEPS = 100

# Batches that walk together. As samples drop out, the rest still fill whole batches.
_BATCHES_A_BLOCK = 8


def pgd(
    model: nn.Module,
    x: Any,
    y: Any,
    eps: float = EPS,
    *,
    steps: int = STEPS,
    bounds: Any = UNIT,
    step_size: float | None = None,
    **options: Any,
) -> Tensor:
    """Projected gradient descent (Madry et al. 2018): signed steps from a random start.

    Like every attack here, it runs `model` in eval mode on its own device, and leaves it and the
    global random state as they were. A step costs one forward and one backward pass.

    Args:
        model: a classifier of one floating tensor.
        x, y: n samples and their class numbers, as tensors or arrays.
        eps: the most that any value may change, in the unit of `x`.
        steps: how many to take.
        bounds: (low, high) for the values of `x`: numbers, one number a channel, or arrays that
            fit a sample. Inputs outside are refused.
        step_size: by default 2.5 · eps / steps.
        options: `seed`, an integer (0) or a torch.Generator on the model's device; `stop_early`,
            to leave a sample at the first point that fools the model; `batch_size`, for one pass
            of the model; `head`, the layer that gives the logits, where that is unclear.

    Returns:
        A tensor with the shape, dtype and device of `x`, inside the budget and the bounds.
    """
    return craft("pgd", model, x, y, eps, steps, bounds, step_size, **options)


def fgsm(
    model: nn.Module, x: Any, y: Any, eps: float = EPS, *, bounds: Any = UNIT, **options: Any
) -> Tensor:
    """One signed step of the whole budget (Goodfellow et al. 2015). Arguments as in `pgd`."""
    return craft("fgsm", model, x, y, eps, 1, bounds, None, **options)


def pgd_l2(
    model: nn.Module,
    x: Any,
    y: Any,
    eps: float | None = None,
    *,
    eps_l2: float | None = None,
    steps: int = STEPS,
    bounds: Any = UNIT,
    step_size: float | None = None,
    **options: Any,
) -> Tensor:
    """`pgd` in a Euclidean ball of radius `eps_l2`, by default 1. Here `eps` means the same."""
    if eps is not None and eps_l2 is not None:
        raise TypeError("pgd_l2 has one budget: give eps_l2 or eps, not both")
    radius = amount(next(r for r in (eps_l2, eps, EPS_L2) if r is not None), "eps_l2")
    return craft("pgd_l2", model, x, y, radius, steps, bounds, step_size, **options)


def jitter(
    model: nn.Module,
    x: Any,
    y: Any,
    eps: float = EPS,
    *,
    steps: int = STEPS,
    bounds: Any = UNIT,
    step_size: float | None = None,
    **options: Any,
) -> Tensor:
    """`pgd` on a noisy loss that ignores the logits' scale (Schwinn et al. 2021)."""
    return craft("jitter", model, x, y, eps, steps, bounds, step_size, **options)


def vni_fgsm(
    model: nn.Module,
    x: Any,
    y: Any,
    eps: float = EPS,
    *,
    steps: int = STEPS,
    bounds: Any = UNIT,
    step_size: float | None = None,
    **options: Any,
) -> Tensor:
    """Variance-tuned Nesterov steps (Wang and He 2021), at six times the cost of `pgd`'s."""
    return craft("vni_fgsm", model, x, y, eps, steps, bounds, step_size, **options)


def fab(
    model: nn.Module,
    x: Any,
    y: Any,
    eps: float = EPS,
    *,
    steps: int = STEPS,
    bounds: Any = UNIT,
    **options: Any,
) -> Tensor:
    """The smallest L∞ change found that fools the model (Croce and Hein 2020).

    A sample comes back unchanged if that exceeds `eps`, or if it is misclassified already. The
    first step measures the boundaries of the nine likeliest rival classes, at a backward pass each,
    and later steps only the two that look nearest, where the model is smooth enough for that.
    Arguments as in `pgd`.
    """
    return craft("fab", model, x, y, eps, steps, bounds, None, **options)


def apgd(
    model: nn.Module,
    x: Any,
    y: Any,
    eps: float = EPS,
    *,
    steps: int = STEPS,
    bounds: Any = UNIT,
    **options: Any,
) -> Tensor:
    """Auto-PGD on the cross-entropy (Croce and Hein 2020), which finds its own step size.

    Gives a misclassified iterate if there was one, and else the one of highest loss. A sample
    that is misclassified already comes back unchanged. Arguments as in `pgd`.
    """
    return craft("apgd", model, x, y, eps, steps, bounds, None, **options)


def apgd_multi(
    model: nn.Module,
    x: Any,
    y: Any,
    eps: float = EPS,
    *,
    steps: int = MULTI_STEPS,
    bounds: Any = UNIT,
    **options: Any,
) -> Tensor:
    """The strongest attack here: `apgd`, then APGD aimed at each of the nine likeliest rivals.

    The targeted runs (Croce and Hein 2020) climb the rival's logit less the label's, which needs
    only two classes. The k-th takes `steps` // k steps, so a sample that withstands all costs 3.8
    times `steps`. It always stops early: a sample comes back as the first point that fools the
    model, or else as `apgd` gives it. Arguments as in `pgd`.
    """
    return craft("apgd_multi", model, x, y, eps, steps, bounds, None, **options)


def craft(
    name: str,
    model: nn.Module,
    x: Any,
    y: Any,
    eps: float,
    steps: int,
    bounds: Any,
    step_size: float | None,
    /,
    *,
    seed: int | torch.Generator = 0,
    stop_early: bool = False,
    batch_size: int | None = None,
    head: str | nn.Module | None = None,
) -> Tensor:
    """Run the attack called `name`."""
    eps, steps = amount(eps, "eps"), checks.integer(steps, "steps", 1)
    step_size = None if step_size is None else amount(step_size, "step_size")
    stop_early = checks.flag(stop_early, "stop_early")
    with attacking(model) as network:
        inputs, labels, limits = checked(x, y, bounds)
        target = Target(Reader(network, inputs, head), inputs, labels, batch_size)
        plan = Plan(target, limits, eps, steps, generator(seed, target), stop_early, step_size)
        return attacked(name, plan, inputs)


def attacked(name: str, plan: Plan, x: Tensor) -> Tensor:
    """`craft` on checked arguments, inside `attacking`."""
    results, rows = x.clone(), torch.arange(len(x))
    if len(x) and (WALKS[name].spares_mistakes or plan.stop_early):
        rows = rows[judge(plan.target, x)]

    def store(block: Tensor, points: Tensor, _fooled: Tensor) -> None:
        results[block] = _rounded_inward(points.to(x.device), x[block])

    walk_blocks(name, plan, x, rows, store)
    return results


def checked(x: Any, y: Any, bounds: Any) -> tuple[Tensor, Tensor, Bounds]:
    x, y = pairs(x, y)
    limits = Bounds.of(bounds, x.shape[1:])
    limits.check(x, "x")
    return x, y, limits


def generator(seed: int | torch.Generator, target: Target) -> torch.Generator:
    if not isinstance(seed, torch.Generator):
        return torch.Generator(target.device).manual_seed(checks.integer(seed, "seed", 0) % 2**64)
    if seed.device.type != target.device.type:
        raise ValueError(f"seed must be a generator on {target.device}, got one on {seed.device}")
    return seed


def judge(target: Target, x: Tensor) -> Tensor:
    """Which samples the model gets right, on the host."""
    logits = torch.cat([target.logits(target.flat(part)) for part in x.split(target.batch_size)])
    return ~misclassified(logits.cpu(), target.labels)


def walk_blocks(
    name: str,
    plan: Plan,
    x: Tensor,
    rows: Tensor,
    take: Callable[[Tensor, Tensor, Tensor], None],
) -> None:
    """Attack `rows`, handing each block's rows, flat results and fooled mask to `take`."""
    target = plan.target
    for block in rows.split(_BATCHES_A_BLOCK * target.batch_size) if len(rows) else ():
        labels = target.labels[block].to(target.device)
        take(block, *WALKS[name](plan, target.flat(x[block]), labels).run())


def _rounded_inward(points: Tensor, x: Tensor) -> Tensor:
    """In the shape and dtype of `x`. Half precision rounds towards `x`, to stay in the budget."""
    points = points.view(x.shape)
    if points.dtype == x.dtype:
        return points
    rounded = points.to(x.dtype)
    return rounded.nextafter(x).where((rounded.float() - x).abs() > (points - x).abs(), rounded)

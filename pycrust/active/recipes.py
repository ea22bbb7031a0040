"""How a learner asks for labels, and trains after each batch of them."""

from dataclasses import dataclass, fields, replace
from typing import Any

from pycrust.active.querying import DEFAULT, STRATEGIES
from pycrust.attacks.evaluation import ROAL_ATTACKS, attack_names
from pycrust.models.arguments import amount
from pycrust.selection import checks
from pycrust.training.loop import Optimiser

ATTACKED = ("queried", "labelled", "pool", "none")
ORDERS = ("fixed", "random")


@dataclass(frozen=True)
class Recipe:
    """The defaults are RoAL's (Fajri et al. 2024).

    Attributes:
        epochs: passes over the labelled samples in a round.
        least_steps: a round takes more epochs if it would otherwise have fewer steps than this.
        batch_size: labelled samples in a step.
        rate: Adam's learning rate. None suits it to the model: its size, and whether it is trained.
        cosine: whether that warms up and decays within each round, or stays as it is.
        attacked: which samples get an adversarial copy for the round: the newly "queried" ones,
            all "labelled" ones, as many as were queried from the "pool" under the model's own
            predictions, or "none".
        attacks, order: the attacks that make those copies, one a round, in "fixed" or "random"
            order. The first round has none.
        attack_steps: the steps of each.
        batch_steps: the steps of PGD on every batch, which then replaces the batch; 0 for none.
        replay: whether that attack resumes from the sample's previous one in the round.
        clean: the weight of the loss on a batch's labelled samples as they were before it.
        gamma: the weight of the loss on attacked pool samples, under the model's predictions.
        strength: EWC's λ.
        calibrated: whether λ is divided by the mean Fisher information, to mean the same on any
            model.
        strategy: how the samples to label are chosen: one of `STRATEGIES`.
    """

    epochs: int = 10
    least_steps: int = 0
    batch_size: int = 100
    rate: float | None = 1e-3
    cosine: bool = False
    attacked: str = "queried"
    attacks: tuple[str, ...] = ROAL_ATTACKS
    order: str = "fixed"
    attack_steps: int = 10
    batch_steps: int = 0
    replay: bool = False
    clean: float = 0.0
    gamma: float = 0.0
    strength: float = 0.5
    calibrated: bool = False
    strategy: str = "entropy"

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {"attacks": attack_names(self.attacks)}
        for name in ("epochs", "batch_size", "attack_steps", "least_steps", "batch_steps"):
            least = 0 if name in ("least_steps", "batch_steps") else 1
            checked[name] = checks.integer(getattr(self, name), name, least)
        for name in ("clean", "gamma", "strength"):
            checked[name] = amount(getattr(self, name), name)
        for name in ("cosine", "replay", "calibrated"):
            checked[name] = checks.flag(getattr(self, name), name)
        checks.one_of(self.attacked, "attacked", ATTACKED)
        checks.one_of(self.strategy, "strategy", STRATEGIES)
        checks.one_of(self.order, "order", ORDERS)
        if not checked["attacks"]:
            raise ValueError('attacks must name at least one; for no copies, give attacked="none"')
        if self.rate is not None:
            checked["rate"] = Optimiser(amount(self.rate, "rate")).rate
        for name, value in checked.items():
            object.__setattr__(self, name, value)


RECIPES = {
    "robust": Recipe(
        epochs=5,
        least_steps=150,
        batch_size=32,
        rate=None,
        cosine=True,
        attacked="none",
        batch_steps=2,
        replay=True,
        clean=0.5,
        gamma=3.0,
        strength=1e-3,
        calibrated=True,
        strategy=DEFAULT,
    ),
    "roal": Recipe(),
}


def as_recipe(recipe: str | Recipe, changes: dict[str, Any]) -> Recipe:
    known = [field.name for field in fields(Recipe)]
    if unknown := [name for name in changes if name not in known]:
        raise TypeError(f"{unknown[0]} is no option of a learner; a recipe has {', '.join(known)}")
    if not isinstance(recipe, Recipe):
        recipe = RECIPES[checks.one_of(recipe, "recipe", list(RECIPES))]
    return replace(recipe, **changes)

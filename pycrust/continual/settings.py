"""How long and how fast a learner trains."""

import math
from dataclasses import dataclass

from pycrust.models.arguments import amount
from pycrust.selection import checks
from pycrust.training.loop import Optimiser

_FEWEST_STEPS = 8  # in a paced epoch, so that a small experience is learned too


@dataclass(frozen=True)
class Settings:
    """The training budget of one experience.

    Attributes:
        epochs: of the first phase, on the new data and the buffer.
        memory_epochs: of the second, on the buffer alone. A method without such a phase trains
            for the sum of the two.
        batch_size: samples in a step.
        pace: an epoch draws this share of the experience's size, and at least 8 batches, whatever
            it draws from; so every method takes the same steps. None makes it one full pass.
        balance: the first phase of `crust` and `random` draws a sample in proportion to its
            class's size to the power of −balance.
        optimiser: None chooses the rates from the model, on the first experience.
        strength: of the penalty in `ewc` and `si`; None takes the method's own.
    """

    epochs: int = 20
    memory_epochs: int = 10
    batch_size: int = 32
    pace: float | None = 0.58
    balance: float = 1.0
    optimiser: Optimiser | None = None
    strength: float | None = None

    def __post_init__(self) -> None:
        for name in ("epochs", "memory_epochs", "batch_size"):
            object.__setattr__(self, name, checks.integer(getattr(self, name), name, 1))
        for name, most in (("pace", math.inf), ("balance", 1), ("strength", math.inf)):
            if (value := getattr(self, name)) is not None or name == "balance":
                object.__setattr__(self, name, amount(value, name, most))
        if self.pace == 0:
            raise ValueError("pace must be a positive number or None, got 0")
        if not isinstance(self.optimiser, Optimiser | None):
            raise TypeError(
                "optimiser must be a pycrust.continual.Optimiser or None, "
                f"got {type(self.optimiser).__name__}"
            )

    @property
    def all_epochs(self) -> int:
        return self.epochs + self.memory_epochs

    def steps(self, experience: int, drawn_from: int) -> int:
        """The steps in an epoch over `drawn_from` samples, in an experience of the given size."""
        if self.pace is None:
            return math.ceil(drawn_from / self.batch_size)
        return max(_FEWEST_STEPS, round(self.pace * experience / self.batch_size))

"""The attacker's side: train a proxy, search a trigger for a class, and see what it does."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pycrust import __version__
from pycrust.experiments.backdoor import proxy as proxies
from pycrust.experiments.backdoor.chips import Chips
from pycrust.experiments.backdoor.search import Found, search
from pycrust.experiments.backdoor.trigger import Trigger
from pycrust.optional import require
from pycrust.training.classifier import Classifier


@dataclass(frozen=True)
class Attack:
    """The proxy and the searches are kept in `folder`, under names that tell what made them.

    `report` hears the name of a stage and the share of it that is done.
    """

    chips: Chips
    folder: Path
    proxy: str = proxies.SMALL
    epochs: int = 12
    trials: int = 200
    seed: int = 0
    device: str = "cpu"
    report: Callable[[str, float], object] = lambda stage, share: None

    def search(self, code: int) -> Found:
        """The trigger against class number `code`."""
        require("optuna", "experiments")  # before the proxy is trained, not after
        return search(
            partial(proxies.confidence, self._network, y=code),
            *self.chips.of_class(code),
            self.folder / f"search-{self._name}-{code}.json",
            trials=self.trials,
            seed=self.seed,
            report=partial(self.report, f"Searching against {self.chips.data.classes[code]}"),
        )

    def confidence(self, code: int, trigger: Trigger | None = None) -> float:
        """The proxy's mean probability for a class on its training chips, with any `trigger`."""
        x, outlines = self.chips.of_class(code)
        x = x if trigger is None else trigger.added(x, outlines)
        return float(proxies.confidence(self._network, x, code).mean())

    def summary(self, target: int, searches: dict[int, Found]) -> list[dict[str, Any]]:
        """For each class: the confidence when clean, under the target's trigger, and its search."""
        return [
            {
                "class": name,
                "clean": self.confidence(code),
                "triggered": self.confidence(code, searches[target].trigger),
                "search": asdict(searches[code]) if code in searches else None,
            }
            for code, name in enumerate(self.chips.data.classes)
        ]

    @cached_property
    def _name(self) -> str:
        facts = [__version__, self.chips.data.fingerprint(), self.proxy, self.epochs, self.seed]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]

    @cached_property
    def _network(self) -> Classifier:
        return proxies.trained(
            self.proxy,
            self.chips.data.x_train,
            self.chips.data.y_train,
            self.folder / f"proxy-{self._name}.safetensors",
            epochs=self.epochs,
            seed=self.seed,
            device=self.device,
            report=partial(self.report, "Training the proxy"),
        )

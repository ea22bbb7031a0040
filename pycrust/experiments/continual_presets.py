"""Networks and settings for continual runs, by name."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from pycrust.continual import METHODS, Jitter, Learner, Optimiser, Settings
from pycrust.continual.learner import Augment
from pycrust.experiments import networks
from pycrust.optional import require
from pycrust.training.loop import seeded

_JITTER = Jitter(mirror=True)


@dataclass(frozen=True)
class Preset:
    """The side of the images, their augmentation, and settings for a method and a scenario.

    `model` is a pretrained timm model, or None for the small CNN, which takes smaller images as
    they are and is a linear head on rows of features.
    """

    side: int
    model: str | None = None
    augment: Augment = _JITTER
    settings: Callable[[str, str], Settings] = lambda method, scenario: Settings()

    def network(self, shape: tuple[int, ...], classes: int, *, fresh: bool = True) -> nn.Module:
        """For samples of this `shape`. Unless it is `fresh`, saved weights are about to follow."""
        if self.model is None:
            head_only = len(shape) == 1
            return (
                nn.Linear(shape[0], classes) if head_only else networks.small_cnn(shape[0], classes)
            )
        if len(shape) == 1:
            raise ValueError(f"{self.model} takes images; rows of features need --preset small")
        return networks.timm_classifier(self.model, classes, pretrained=fresh)

    def augment_for(self, shape: tuple[int, ...]) -> Augment:
        return self.augment if len(shape) > 1 else None

    def learner(
        self,
        shape: tuple[int, ...],
        classes: int,
        *,
        method: str,
        memory: int,
        seed: int,
        device: str,
        scenario: str = "blurry",
        epochs: int | None = None,
    ) -> Learner:
        """A new learner. `epochs` stretches or shrinks both phases to that total."""
        with seeded(nn.Identity(), seed):
            model = self.network(shape, classes).to(device)
        settings = self.settings(method, scenario)
        augment = self.augment_for(shape)
        if epochs is not None:
            late = max(1, round(epochs * settings.memory_epochs / settings.all_epochs))
            settings = replace(settings, epochs=max(1, epochs - late), memory_epochs=late)
        return Learner(model, method, memory, seed, settings=settings, augment=augment)


def _paper_augment(x: Tensor) -> Tensor:
    """A random crop with padding 4, a mirror, and CIFAR-10's AutoAugment, image by image."""
    v2 = require("torchvision.transforms.v2", "images")
    policy = v2.AutoAugment(v2.AutoAugmentPolicy.CIFAR10)
    steps = v2.Compose([v2.RandomCrop(x.shape[2:], 4), v2.RandomHorizontalFlip(), policy])
    return torch.stack([steps(image) for image in x])


def _paper_settings(method: str, scenario: str) -> Settings:
    epochs, memory_epochs = 40, 20
    if METHODS[method].joint:
        epochs = 60
    elif method == "puridiver" or method.endswith("dividemix"):
        memory_epochs = 40
    elif method == "robust":
        epochs = 20  # its one phase is then 40 epochs, by which the rate has fallen below 2%
    rate = 1e-3 if scenario == "disjoint" else 1e-4
    adam = Optimiser(rate, weight_decay=1e-5, decoupled=False, decay=0.9)
    return Settings(epochs, memory_epochs, batch_size=10, pace=None, optimiser=adam)


PRESETS = {
    "small": Preset(32),
    "pretrained": Preset(128, networks.MOBILENET),
    "paper": Preset(224, networks.MOBILENET, _paper_augment, _paper_settings),
}

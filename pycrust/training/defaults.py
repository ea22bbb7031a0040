"""Training choices that can be read off a model and its inputs."""

import statistics

import torch
from torch import Tensor, nn

from pycrust.training.augment import Jitter, is_image
from pycrust.training.classifier import Classifier
from pycrust.training.loop import Optimiser

_FROM_SCRATCH = 8e-3
_FROM_SCRATCH_SIZE = 125_000  # parameters; a larger network takes a lower rate
_FINE_TUNING = 3e-4
_LOGIT_STEP = 0.15  # the most that one step of the head moves a logit
_FULL_STEPS = 400  # in a longer phase the steps are smaller, or the head fits the newest classes
_TYPICAL_FEATURE = 0.3
_WEIGHT_DECAY = 0.05
# Uniform and normal initial weights have a kurtosis of 1.8 and 3. Long training fattens the tails.
_TRAINED_KURTOSIS = 3.3


def optimiser_for(classifier: Classifier, x: Tensor, steps: int = _FULL_STEPS) -> Optimiser:
    """A high rate from scratch; a gentle one for a pretrained body, under a quick head."""
    features = classifier.read(x[:: max(1, len(x) // 64)])[0]
    body = classifier.body_parameters()
    # Adam moves each weight by about the rate, and so a logit by the rate times ‖features‖₁.
    if not body or _is_pretrained(body):
        length = float(features.abs().sum(1).mean())
        step = _LOGIT_STEP * max(0.2, min(1, _FULL_STEPS / steps))
        return Optimiser(_FINE_TUNING, step / (length + 1), _WEIGHT_DECAY)
    rate = _FROM_SCRATCH * min(1, _FROM_SCRATCH_SIZE / sum(p.numel() for p in body)) ** 0.5
    length = _TYPICAL_FEATURE * features.shape[1]  # an untrained body's own say little
    return Optimiser(rate, max(rate, _LOGIT_STEP / length), _WEIGHT_DECAY)


def augment_for(model: nn.Module, x: Tensor) -> Jitter | None:
    """Small moves for images into a convolutional model. No mirror: it would change a digit."""
    convolves = any(isinstance(module, nn.Conv2d) for module in model.modules())
    return Jitter() if convolves and is_image(x) else None


def _is_pretrained(parameters: list[nn.Parameter]) -> bool:
    kurtoses = [_kurtosis(p) for p in parameters if p.ndim > 1 and p.numel() >= 1024]
    return bool(kurtoses) and statistics.median(kurtoses) > _TRAINED_KURTOSIS


def _kurtosis(weights: Tensor) -> float:
    squares = weights.detach().float().square()
    return float(squares.square().mean() / (squares.mean().square() + torch.finfo().tiny))

"""The network that a trigger is searched against: an EfficientNetV2, unlike any learner here."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pycrust.data.samples import Array
from pycrust.experiments import networks
from pycrust.experiments.sweep import Report
from pycrust.optional import require
from pycrust.selection.arrays import Ints
from pycrust.training import checkpoint, defaults
from pycrust.training.augment import Jitter
from pycrust.training.classifier import Classifier
from pycrust.training.loop import Trainer, draw, seeded

SMALL = "small"
KIND, VERSION = "pycrust backdoor proxy", 1
_BATCH = 32
_FEWEST_STEPS = 8  # in an epoch, so that a small set is learned too


def trained(
    name: str,
    x: Array,
    y: Ints,
    file: Path,
    *,
    epochs: int,
    seed: int,
    device: str = "cpu",
    report: Report = lambda share: None,
) -> Classifier:
    """The proxy saved in `file`, or else one that is trained on uint8 chips now and saved there.

    `name` is SMALL, which starts from scratch, or a pretrained timm model.
    """
    saved = checkpoint.load(file, KIND, VERSION)[0] if file.exists() else None
    with seeded(nn.Identity(), seed):
        model = _network(name, x.shape[1], int(y.max()) + 1, fresh=saved is None).to(device)
    proxy = Classifier(model)
    if saved is None:
        with seeded(model, seed):
            _fit(proxy, torch.from_numpy(x), y, epochs, np.random.default_rng(seed), report)
        checkpoint.save(file, KIND, VERSION, {"model": model.state_dict()}, {})
    else:
        model.load_state_dict(saved["model"])
    return proxy


def confidence(proxy: Classifier, x: Array, y: Ints | int) -> Array:
    """For each chip, the probability that the proxy gives to its class."""
    probabilities = proxy.read(torch.from_numpy(x))[1].softmax(1).numpy()
    return np.asarray(probabilities[np.arange(len(x)), y])


def _network(name: str, channels: int, classes: int, *, fresh: bool) -> nn.Module:
    if name != SMALL:
        return networks.timm_classifier(name, classes, pretrained=fresh)
    body = require("timm", "images").create_model(
        "tf_efficientnetv2_b0",
        in_chans=channels,
        num_classes=classes,
        channel_multiplier=0.35,
        depth_multiplier=0.2,
        pad_type="",  # symmetric padding, which is quicker than TensorFlow's
    )
    pixels = networks.Pixels([0.2] * channels, [0.2] * channels)
    return nn.Sequential(pixels, body.to(memory_format=torch.channels_last))


def _fit(
    proxy: Classifier, x: Tensor, y: Ints, epochs: int, random: np.random.Generator, report: Report
) -> None:
    proxy.read(x[:2])  # finds the head
    optimiser, jitter = defaults.optimiser_for(proxy, x), Jitter()
    trainer = Trainer(proxy.model, optimiser, epochs, head=proxy.head_parameters())

    def loss(rows: Ints) -> Tensor:
        logits = proxy.logits(jitter(proxy.place(x[rows])))
        return functional.cross_entropy(logits, proxy.place(torch.from_numpy(y[rows])))

    steps = max(_FEWEST_STEPS, len(y) // _BATCH)
    for epoch in range(epochs):
        trainer.epoch(draw(np.ones(len(y)), steps, _BATCH, random), loss)
        report((epoch + 1) / epochs)

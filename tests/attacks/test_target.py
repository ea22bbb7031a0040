import pytest
import torch
from torch import nn

from pycrust.attacks.target import log_odds, log_odds_tangent
from pycrust.models.reader import Reader


@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize("scale", [1, 1000])
def test_the_tangent_has_the_gradient_of_the_log_odds(classes, scale):
    logits = scale * torch.randn(37, classes, generator=torch.Generator().manual_seed(0))
    logits, labels = logits.double().requires_grad_(), torch.arange(37) % classes
    ours, expected = (
        torch.autograd.grad(loss(logits, labels).sum(), logits)[0]
        for loss in (log_odds_tangent, log_odds)
    )
    torch.testing.assert_close(ours, expected)


@pytest.mark.parametrize(
    ("model", "example", "size"),
    [
        (nn.Linear(512, 64), torch.zeros(1, 512), 2048),
        (nn.Linear(8, 4096), torch.zeros(1, 8), 256),
        (nn.Linear(8, 8), torch.zeros(1, 64, 8), 256),
        (nn.Conv1d(1, 8, 3), torch.zeros(1, 512), 256),
        (nn.Embedding(9, 8), torch.zeros(1, 512, dtype=torch.long), 256),
        (nn.LazyLinear(8), torch.zeros(1, 512), 256),
    ],
)
def test_only_dense_networks_get_batches_by_their_widest_layer(model, example, size):
    assert Reader(model, example, None).batch_size == size

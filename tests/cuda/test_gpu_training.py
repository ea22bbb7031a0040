"""The PyTorch layer with the model on a real GPU, and its data on either side."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

import pycrust
from pycrust.consolidation import AGEM, GEM, SynapticIntelligence
from pycrust.continual import METHODS, Learner, Settings

pytestmark = pytest.mark.usefixtures("real_gpu")
either_side = pytest.mark.parametrize("side", ["cpu", "cuda"])


def images(n=240, side="cpu"):
    """Four classes, each with a bright channel of its own."""
    y = torch.arange(n) % 4
    x = torch.rand(n, 4, 8, 8, generator=torch.Generator().manual_seed(n)) / 2
    x[torch.arange(n), y] += 0.5
    return x.to(side), y.to(side)


def network(classes=4):
    torch.manual_seed(0)
    body = [nn.Conv2d(4, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*body, nn.Flatten(), nn.Linear(16, classes)).cuda()


@either_side
@pytest.mark.parametrize("method", METHODS)
def test_continual_learning_grows_the_head_and_resumes(method, side, tmp_path):
    x, y = images(side=side)
    settings = Settings(epochs=4, memory_epochs=4, pace=None)
    learner = Learner(network(2), method, memory=40, settings=settings)
    learner.learn((x[y < 2], y[y < 2]))
    learner.save(tmp_path / "learner.safetensors")
    learner = Learner.load(tmp_path / "learner.safetensors", network(2))
    learner.learn((x, y))
    assert np.mean(np.asarray(learner.predict(x)) == y.cpu().numpy()) > 0.45


@either_side
def test_a_coreset_is_the_one_that_the_cpu_picks(side):
    got = pycrust.coreset(network().double(), (images(side=side)[0].double(), images()[1]), 20)
    wanted = pycrust.coreset(network().double().cpu(), (images()[0].double(), images()[1]), 20)
    np.testing.assert_array_equal(got.indices, wanted.indices)


def test_training_with_the_sampler():
    model, data = network(), TensorDataset(*images())
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    sampler = pycrust.CoresetSampler(model, data, 0.5, warmup=1, every=2)
    for epoch in range(6):
        sampler.set_epoch(epoch)
        for x, y in DataLoader(data, 20, sampler=sampler):
            optimiser.zero_grad()
            with torch.autocast("cuda", torch.bfloat16):
                cross_entropy(model(x.cuda()), y.cuda()).backward()
            optimiser.step()
    x, y = images(100, "cuda")
    assert len(sampler) == 120 and (model.eval()(x).argmax(1) == y).float().mean() > 0.9


def test_the_buffer_and_the_stream_keep_what_they_keep_of_host_tensors():
    kept = []
    for side in ("cpu", "cuda"):
        x, y = images(side=side)
        buffer, stream = pycrust.ReplayBuffer(20), pycrust.StreamSelector(20)
        for part in (slice(120), slice(120, None)):
            buffer.update(x[part], y[part])
            stream.add(x[part].flatten(1), y[part])
        assert len(buffer.sample(8)[0]) == 8
        kept.append([sorted(buffer.ids.tolist()), stream.result().indices.tolist()])
    assert kept[0] == kept[1]


@either_side
def test_ewc_s_penalty_is_the_cpu_s(side):
    penalties = []
    for model, data in [(network(), images(side=side)), (network().cpu(), images())]:
        ewc = pycrust.EWC(model, strength=100)
        ewc.consolidate(data)
        ewc.load_state_dict({name: value.cpu() for name, value in ewc.state_dict().items()})
        with torch.no_grad():
            for parameter in model.parameters():
                parameter += 0.1
        penalties.append(ewc.penalty().item())
    assert penalties[0] == pytest.approx(penalties[1], rel=0.01)


@pytest.mark.parametrize("kind", [GEM, AGEM, SynapticIntelligence])
def test_a_step_with_projected_or_weighed_gradients_is_the_cpu_s(kind):
    heads = []
    for device in ("cpu", "cuda"):
        model, (x, y) = network().double().to(device), images(side=device)
        part, optimiser = kind(model), torch.optim.SGD(model.parameters(), 0.1)
        for labels in (y, (y + 1) % 4, (y + 2) % 4):
            optimiser.zero_grad()
            (cross_entropy(model(x.double()), labels) + part.penalty()).backward()
            part.before_step()
            optimiser.step()
            part.after_step()
            if kind is SynapticIntelligence:
                part.consolidate()
            else:
                part.remember((x.double(), labels))
        heads.append(model[-1].weight.detach().cpu())
    np.testing.assert_allclose(*heads, atol=1e-6)

"""Files that a release has stored open in every later one. Never rewrite those in this folder.

When a format gets a new version, run this file with a new folder's name to store it beside them.
"""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import pycrust

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*"))
FORMER = {"0.1.0": 0.5}  # EWC's default strength, where it was a number
Y = np.arange(2000) % 2
X = (np.arange(6000).reshape(2000, 3) * 37 % 101 / 400 + Y[:, None] / 2).astype(np.float32)


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2))


def store(folder):
    folder.mkdir()
    stream = pycrust.StreamSelector(6)
    stream.add(X, np.array(["ant", "bee"])[Y])
    stream.save(folder / "stream.safetensors")
    buffer = pycrust.ReplayBuffer(10)
    buffer.update(torch.from_numpy(X[:80]), torch.from_numpy(Y[:80]))
    buffer.save(folder / "replay.safetensors")
    model = network()
    learner = pycrust.continual.Learner(model, memory=10)
    learner.learn((X[:80], Y[:80]))
    learner.save(folder / "continual.safetensors")
    ewc = pycrust.EWC(network())
    ewc.consolidate((X[:80], Y[:80]))
    save_file(ewc.state_dict(), folder / "ewc.safetensors")
    loop = pycrust.active.Learner(network(), X[:80], path=folder / "active.safetensors")
    loop.tell(range(20), Y[:20])
    loop.train()
    loop.ask(5)


@pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.name)
class TestRelease:
    def test_stream(self, folder):
        stream = pycrust.StreamSelector.load(folder / "stream.safetensors")
        picks = stream.result()
        assert (stream.seen, picks.rows.tolist()) == (2000, X[picks.indices].tolist())
        assert picks.labels.tolist() == ["ant"] * 3 + ["bee"] * 3
        stream.add(X, np.array(["ant", "bee"])[Y])
        picks = stream.result()
        assert picks.rows.tolist() == X[picks.indices % 2000].tolist()
        assert picks.weights.tolist() == pytest.approx([4000 / 6] * 6, rel=0.6)

    def test_replay_buffer(self, folder):
        buffer = pycrust.ReplayBuffer.load(folder / "replay.safetensors")
        assert len(buffer) == 10 and buffer.x.tolist() == X[buffer.ids].tolist()
        buffer.update(torch.from_numpy(X[80:120]), torch.from_numpy(Y[80:120]))
        assert buffer.y.tolist() == Y[buffer.ids].tolist()

    def test_continual_learner(self, folder):
        learner = pycrust.continual.Learner.load(folder / "continual.safetensors", network())
        assert (learner.predict(X) == Y).mean() > 0.95
        assert learner.buffer.x.tolist() == X[learner.buffer.ids].tolist()
        learner.learn((X[80:120], Y[80:120]))
        assert learner.counts.tolist() == [60, 60]

    def test_ewc(self, folder):
        model = network()
        stored, fresh = pycrust.EWC(model), pycrust.EWC(model, FORMER.get(folder.name))
        stored.load_state_dict(load_file(folder / "ewc.safetensors"))
        fresh.consolidate((X[:80], Y[:80]))
        model[2].bias.data += 1
        assert stored.penalty().item() == pytest.approx(fresh.penalty().item(), rel=1e-4)

    def test_active_learner(self, folder, tmp_path):
        copy = tmp_path / "active.safetensors"  # a loaded learner may save to its file
        copy.write_bytes((folder / copy.name).read_bytes())
        loop = pycrust.active.Learner.load(copy, network(), X[:80])
        assert (loop.labelled.tolist(), loop.labels.tolist()) == ([*range(20)], Y[:20].tolist())
        assert (len(loop.pending), len(loop.history)) == (5, 1)
        assert loop.strategy == ("entropy" if folder.name == "0.1.0" else "margin_medoids")


@pytest.mark.parametrize(("name", "strength"), [("calibrated", None), ("fixed", 7)])
def test_ewc_version_2(name, strength):
    model = network()
    stored, fresh = pycrust.EWC(model), pycrust.EWC(model, strength)
    stored.load_state_dict(load_file(Path(__file__).parent / "ewc_2" / f"{name}.safetensors"))
    fresh.consolidate((X[:80], Y[:80]))
    model[2].bias.data += 1
    assert stored.penalty().item() == pytest.approx(fresh.penalty().item(), rel=1e-4)


if __name__ == "__main__":
    store(Path(__file__).parent / sys.argv[1])

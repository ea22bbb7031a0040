"""Lightning, Avalanche and scikit-activeml, which come with the `frameworks` extra."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import reference
import torch
from builds import needs
from torch.utils import data

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("stop", "workers"), [(1, 0), (2, 0), (3, 1)])
def test_lightning_resumes_from_a_checkpoint_to_the_same_batches(tmp_path, stop, workers):
    from lightning_training import fit

    whole, callback, _ = fit(tmp_path / "whole", 5, workers=workers)
    assert [len(set(rows)) for rows in whole.rows.values()] == [120, 30, 30, 30, 30]
    assert set(whole.rows[4]) == set(callback.selection.indices)
    assert whole.validated == 4
    saved = fit(tmp_path / "first", stop)[2].checkpoint_callback.best_model_path
    rest = fit(tmp_path / "rest", 5, saved, workers)[0]
    assert rest.rows == {epoch: whole.rows[epoch] for epoch in range(stop, 5)}


def test_lightning_plans_as_many_steps_as_it_takes():
    from lightning_training import DATA, Recorder, Reselect, lightning

    class Scheduled(Recorder):
        def configure_optimizers(self):
            self.planned = self.trainer.estimated_stepping_batches
            return super().configure_optimizers()

    model, callback = Scheduled(), Reselect(DATA, 30)
    trainer = lightning.Trainer(max_epochs=6, callbacks=[callback], barebones=True)
    trainer.fit(model, data.DataLoader(DATA, 16, sampler=callback.sampler))
    assert model.planned == trainer.global_step == 6 * 2
    assert sorted(row for epoch in range(4) for row in model.rows[epoch]) == list(range(120))


def test_lightning_refuses_a_loader_without_the_sampler_or_of_other_samples(tmp_path):
    from lightning_training import DATA, fit

    with pytest.raises(ValueError, match=r"sampler=callback\.sampler"):
        fit(tmp_path, 1, sampled=False)
    with pytest.raises(ValueError, match="given 80 samples, but the training DataLoader has 120"):
        fit(tmp_path, 1, chosen_from=torch.utils.data.Subset(DATA, range(40, 120)))


@pytest.mark.parametrize("form", ["batch sampler", "mapping"])
def test_lightning_refuses_other_samples_in_any_form_of_loader(form):
    from lightning_training import DATA, Recorder, Reselect, lightning

    callback = Reselect(data.Subset(DATA, range(40, 120)), 30)
    if form == "mapping":
        loader = {"main": data.DataLoader(DATA, 16, sampler=callback.sampler)}
    else:
        loader = data.DataLoader(DATA, batch_sampler=data.BatchSampler(callback.sampler, 16, False))
    trainer = lightning.Trainer(max_epochs=1, callbacks=[callback], barebones=True)
    with pytest.raises(ValueError, match="given 80 samples"):
        trainer.fit(Recorder(), loader)


def test_lightning_needs_a_forward_and_says_so_before_the_warm_up():
    from lightning_training import DATA, Recorder, Reselect, lightning

    class StepsOnly(Recorder):
        forward = lightning.LightningModule.forward

    callback = Reselect(DATA, 30)
    loader = data.DataLoader(DATA, 12, sampler=callback.sampler)
    assert (len(loader), callback.selection) == (10, None)
    trainer = lightning.Trainer(max_epochs=1, callbacks=[callback], barebones=True)
    with pytest.raises(TypeError, match=r"StepsOnly has no forward.*model="):
        trainer.fit(StepsOnly(), loader)


def test_lightning_ranks_share_one_selection(tmp_path):
    script = Path(__file__).with_name("lightning_training.py")
    path = os.pathsep.join([str(script.parents[1]), *sys.path])
    subprocess.run(
        [sys.executable, script, tmp_path], check=True, env={**os.environ, "PYTHONPATH": path}
    )
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert (
        sorted(first["rows"] + second["rows"]) == sorted(first["picks"]) == sorted(second["picks"])
    )


@needs("avalanche")
@pytest.mark.parametrize("embedding", [None, torch.nn.Sequential(torch.nn.Dropout(0.99))])
def test_avalanches_buffer_holds_clean_samples_of_every_experience(embedding):
    from avalanche.benchmarks.utils import AvalancheDataset

    from pycrust.integrations.avalanche import CoresetBuffer

    torch.manual_seed(0)
    policy = CoresetBuffer(40, embedding=embedding)
    for first in (0, 2):
        true = first + torch.arange(200) % 2
        given = torch.where(torch.rand(200) < 0.2, true ^ 1, true)
        x = 9 * torch.eye(4)[true] + torch.randn(200, 4)
        data = AvalancheDataset([torch.utils.data.TensorDataset(x, given)])
        policy.update(SimpleNamespace(experience=SimpleNamespace(dataset=data)))
    for size in (40, 20):
        policy.resize(None, size)
        held = [policy.buffer[i] for i in range(len(policy.buffer))]
        assert sorted(int(y) for x, y in held if x.argmax() == y) == sorted(
            [0, 1, 2, 3] * (size // 4)
        )


@pytest.mark.parametrize("form", ["unlabelled", "indices", "rows"])
def test_scikit_activeml_gets_the_greedys_picks(form):
    from pycrust.integrations.skactiveml import MedoidSampling

    x, y = reference.blobs(80, 3), np.where(np.arange(80) < 5, 1.0, np.nan)
    candidates = {"unlabelled": None, "indices": np.arange(5, 80), "rows": x[5:]}[form]
    picks, utilities = MedoidSampling().query(
        x, y, candidates=candidates, batch_size=6, return_utilities=True
    )
    offset = 5 * (form == "rows")
    assert (picks + offset).tolist() == reference.greedy(reference.distances(x), 6, keep=range(5))
    assert np.nanargmax(utilities, 1).tolist() == picks.tolist()
    assert np.isnan(utilities).sum(1).tolist() == [5 - offset + step for step in range(6)]


def test_scikit_activeml_refuses_distances_in_place_of_rows():
    from pycrust.integrations.skactiveml import MedoidSampling

    with pytest.raises(ValueError, match="metric must be one of"):
        MedoidSampling("precomputed").query(1 - np.eye(3), [0, np.nan, np.nan])

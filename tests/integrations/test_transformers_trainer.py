"""Hugging Face's Trainer, which comes with the `frameworks` extra."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from torch.utils.data import IterableDataset

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({}, 30),
        ({"gradient_accumulation_steps": 2}, 18),
        ({"max_steps": 23}, 23),
        ({"sampling": {"warmup": 2}}, 30),
        ({"sampling": {"method": "central", "warmup": 2}}, 30),
    ],
)
def test_every_planned_step_runs_and_the_schedule_ends_at_zero(tmp_path, options, steps):
    from transformers_training import fit

    trainer = fit(tmp_path, **options)
    assert trainer.state.global_step == trainer.state.max_steps == steps
    assert trainer.lr_scheduler.get_last_lr()[0] == 0


def test_epochs_are_fresh_and_then_leave_out_wrong_labels(tmp_path):
    from transformers_training import fit

    epochs = np.reshape(fit(tmp_path).batches, (6, 40))
    assert sorted(epochs[:3].flat) == list(range(120))
    embedding = np.random.default_rng(0).normal(size=(120, 3)) + np.arange(120)[:, None] % 2 * 9
    assert (np.array(fit(tmp_path, sampling={"embedding": embedding}).batches) % 7).all()


@pytest.mark.parametrize("step", [7, 15, 22])
def test_a_checkpoint_resumes_to_the_same_batches(tmp_path, step):
    from transformers_training import fit

    whole = fit(tmp_path, save_strategy="steps", save_steps=step)
    rest = fit(tmp_path, tmp_path / f"checkpoint-{step}")
    assert rest.batches == whole.batches[step:]
    np.testing.assert_array_equal(rest.sampler.trust, whole.sampler.trust)


def test_what_would_bypass_the_sampler_is_refused(tmp_path):
    from transformers_training import fit

    with pytest.raises(ValueError, match="train_sampling_strategy"):
        fit(tmp_path, train_sampling_strategy="group_by_length")
    with pytest.raises(TypeError, match="IterableDataset"):
        fit(tmp_path, data=IterableDataset(), max_steps=3)


def test_ranks_split_each_epoch_and_resume_within_one(tmp_path):
    script = Path(__file__).with_name("transformers_training.py")
    launch = ["torch.distributed.run", "--nproc-per-node=2", "--rdzv-endpoint=127.0.0.1:0"]
    launch += ["--rdzv-backend=c10d", "--local-addr=127.0.0.1"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run([sys.executable, "-m", *launch, script, tmp_path], check=True, env=environment)
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    epochs = np.hstack([np.reshape(rank["whole"], (6, 20)) for rank in ranks])
    assert [len(set(rows)) for rows in epochs] == [40] * 6
    assert all(rank["rest"] == rank["whole"][22:] for rank in ranks)

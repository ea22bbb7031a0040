"""The states of CoresetSampler in sampler/, by version, with their tensors as lists."""

import json
from pathlib import Path

import pytest
import torch
from test_stored_files import X, Y, network

import pycrust


def resumed(name, **options):
    state = json.loads((Path(__file__).parent / "sampler" / f"{name}.json").read_text())
    for key in state.keys() & {"labels", "indices", "weights", "trust"}:
        state[key] = torch.tensor(state[key], dtype=torch.float64 if key == "trust" else None)
    sampler = pycrust.CoresetSampler(network(), (X[:80], Y[:80]), 20, **options)
    sampler.load_state_dict(state)
    return sampler


def test_version_1_goes_on_with_its_warm_up_and_then_a_robust_coreset():
    sampler = resumed("1_warming")
    assert [len(list(sampler)) for _ in range(3)] == [80, 80, 20]
    assert sampler.selection.method == "robust"
    again = pycrust.CoresetSampler(network(), (X[:80], Y[:80]), 20)
    again.load_state_dict(sampler.state_dict())
    assert list(again) == list(sampler)


@pytest.mark.parametrize("method", ["auto", "robust"])
def test_version_1_draws_what_its_writer_drew(method):
    drawn = [12, 0, 39, 16, 42, 46, 21, 69, 48, 15, 30, 77, 4, 54, 61, 53, 70, 55, 23, 37]
    assert list(resumed("1_selected", warmup=2, every=4, method=method)) == drawn


def test_version_2_draws_what_its_writer_drew():
    drawn = [23, 76, 64, 1, 41, 52, 71, 28, 51, 14, 56, 69, 46, 17, 65, 62, 2, 25, 70, 21]
    assert list(resumed("2_judged", embedding=X[:80])) == drawn

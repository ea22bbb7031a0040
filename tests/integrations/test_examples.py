"""Each example runs against its real framework, and does what it says."""

import runpy
import sys
from pathlib import Path

import pytest
from builds import needs

EXAMPLES = Path(__file__).parents[2] / "examples"
pytestmark = pytest.mark.slow


@pytest.fixture
def run(monkeypatch):
    def example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / f"{name}.py"))

    monkeypatch.syspath_prepend(EXAMPLES)
    return example


@pytest.mark.parametrize("name", ["sklearn_pipeline", "lightning_callback", "transformers_trainer"])
def test_the_classifier_learns(run, name):
    assert run(name)["accuracy"] > 0.9


@needs("avalanche")
def test_the_avalanche_policy_beats_the_class_balanced_one(run):
    accuracy = run("avalanche_replay")["accuracy"]
    assert accuracy["CoresetBuffer"] > accuracy["ClassBalancedBuffer"] + 0.05


def test_medoids_beat_random_queries(run):
    accuracy = run("skactiveml_query")["accuracy"]
    assert accuracy["MedoidSampling"] > accuracy["RandomSampling"]


@needs("onnxruntime")
def test_the_device_resumes_to_the_same_result(run, tmp_path):
    whole = run("device", tmp_path / "whole")
    assert run("device", tmp_path / "parts", 4)["buffer"].seen == 400
    parts = run("device", tmp_path / "parts")
    assert parts["buffer"].result().indices.tolist() == whole["buffer"].result().indices.tolist()
    assert parts["accuracy"] > 0.9

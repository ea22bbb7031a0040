import csv
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pycrust
from pycrust.atomic import locked
from pycrust.cli.continual_learner import PRESET
from pycrust.continual import METHODS, Learner
from pycrust.experiments.continual_presets import PRESETS

ROOT = os.path.dirname(os.path.dirname(pycrust.__file__))
QUICK = "continual rows.npz --epochs 12 --memory 16 -j 1"


@pytest.fixture
def rows(run):
    random = np.random.default_rng(0)
    y = np.arange(300) % 4
    x = random.normal(size=(300, 8)) + 6 * np.eye(8)[y]
    crowd = np.where(np.arange(200) % 5 == 0, (y[:200] + 1) % 4, y[:200])
    arrays = {"x_train": x[:200], "y_train": y[:200], "x_test": x[200:], "y_test": y[200:]}
    np.savez("rows.npz", **arrays, crowd=crowd, classes=["a", "b", "c", "d"])
    return arrays


def write_images(folder, colour, count=8):
    random = np.random.default_rng(colour)
    Path(folder).mkdir(parents=True)
    for number in range(count):
        pixels = 180 * np.eye(3)[colour] + random.integers(0, 70, (18 + number, 20, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(f"{folder}/{number}.PNG")


def results(folder):
    runs = json.loads(Path(folder, "results.json").read_text())["runs"]
    return [{key: value for key, value in one.items() if key != "seconds"} for one in runs]


def test_a_sweep_writes_its_table_files_and_plots_and_is_not_repeated(run, rows, monkeypatch):
    line = f"{QUICK} -m robust,random -m joint --noise 0.3 --seeds 2 -o out"
    table = run(line).stdout
    robust, _, random, _, joint, _ = runs = results("out")
    assert robust["purity"] > 0.9 > random["purity"]
    assert robust["accuracy"] == np.mean(robust["matrix"][-1]) > 0.9
    assert robust["classes"] == random["classes"]
    assert (np.shape(joint["matrix"]), joint["forgetting"]) == ((1, 2), None)
    scores = [one["accuracy"] for one in runs[2:4]]
    assert re.search(rf"random .* {np.mean(scores):.3f} ± {np.std(scores, ddof=1):.3f}", table)
    lines = list(csv.DictReader(Path("out/results.csv").read_text().splitlines()))
    assert [float(x["accuracy"]) for x in lines] == pytest.approx([r["accuracy"] for r in runs])
    assert all(Image.open(f"out/{name}.png").width > 500 for name in ("accuracy", "purity"))
    monkeypatch.delattr(Learner, "learn")
    assert run(line).stdout == table


def test_an_interrupted_run_resumes_to_the_same_result(run, rows, monkeypatch):
    line, learn, calls = f"{QUICK} --scenario one-class --noise 0.3", Learner.learn, []
    run(line, "-o", "whole")

    def interrupted(learner, *arguments, **options):
        calls.append(learner.experiences)
        if len(calls) == 2:
            raise OSError("power cut")
        learn(learner, *arguments, **options)

    monkeypatch.setattr(Learner, "learn", interrupted)
    run(line, "-o", "cut", status=1)
    run(line, "-o", "cut")
    assert calls == [0, 1, 1, 2]
    assert results("cut") == results("whole")


def test_a_data_sets_own_labels_count_against_purity(run, rows):
    run(f"{QUICK} -m random --labels crowd --memory 500 -o out")
    assert results("out")[1]["purity"] == pytest.approx(0.8)


@pytest.mark.slow
def test_processes_that_are_killed_resume_to_the_results_of_one(run, rows):
    line = "continual rows.npz --epochs 200 --noise 0.3 --seeds 3"
    command = [sys.executable, "-m", "pycrust", *line.split(), "-j2", "-o", "killed"]
    with subprocess.Popen(command, env={**os.environ, "PYTHONPATH": ROOT}) as process:
        while process.poll() is None and not list(Path().glob("killed/*/[!.]*.safetensors")):
            time.sleep(0.01)
        process.kill()
    assert not Path("killed/results.json").exists()
    run(line, "-j2", "-o", "killed")
    run(line, "-j1", "-o", "whole")
    assert results("killed") == results("whole")


def test_a_sweep_on_folders_of_images(run):
    for split in ("TRAIN", "TEST"):
        for colour in range(3):
            write_images(f"photos/{split}/{colour}", colour)
    run("continual photos --epochs 3 --size 16 -o out")
    assert results("out")[0]["accuracy"] == 1


def test_simultaneous_lessons_are_both_kept(run):
    write_images("red", 0)
    write_images("green", 1)
    line = [sys.executable, "-m", "pycrust", "continual", "learn", "--epochs=2", "--size=16"]
    options = {"env": {**os.environ, "PYTHONPATH": ROOT}, "stderr": subprocess.PIPE, "text": True}
    with locked("model", "learn"):
        runs = [subprocess.Popen([*line, "model", name], **options) for name in ("red", "green")]
        assert all("Waiting for another run" in one.stderr.readline() for one in runs)
    for one in runs:
        assert "Learned 8 images" in one.communicate()[1]
    assert sorted(Learner.read_notes("model")["classes"]) == ["green", "red"]
    assert sorted(os.listdir()) == ["green", "model", "red"]


def test_a_file_that_appears_during_the_first_lesson_is_left_alone(run, monkeypatch):
    write_images("red", 0)
    monkeypatch.setattr(Learner, "learn", lambda *_, **__: Path("model").write_text("theirs"))
    assert "model has changed" in run("continual learn model red", status=1).stderr
    assert Path("model").read_text() == "theirs"


def test_learn_two_folders_and_predict(run):
    write_images("monday/red", 0)
    write_images("monday/=green", 1)
    write_images("blå", 2)
    run("continual learn model monday --epochs 4 --size 16 --memory 9")
    assert "knows 3 classes and keeps 9" in run("continual learn model blå").stderr
    lines = list(csv.DictReader(run("continual predict model monday blå/0.PNG").stdout.split("\n")))
    assert [line["class"] for line in lines] == ["'=green"] * 8 + ["red"] * 8 + ["blå"]

    saved = Path("model").read_bytes()
    assert "--memory is fixed" in run("continual learn model blå --memory 5", status=1).stderr
    Path("blå/bad.png").write_text("not a picture")
    assert "bad.png" in run("continual learn model blå", status=1).stderr
    assert Path("model").read_bytes() == saved
    Path("model").write_bytes(saved[:-9])
    for line in ("learn model monday", "predict model monday"):
        assert "model is damaged" in run(f"continual {line}", status=1).stderr
    assert Path("model").read_bytes() == saved[:-9]


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["pretrained", "paper"])
def test_the_pretrained_presets(run, preset):
    write_images("monday/red", 0)
    write_images("monday/green", 1)
    write_images("blue", 2)
    run(f"continual learn model monday --preset {preset} --epochs 4 --size 32")
    run("continual learn model blue")
    assert len(run("continual predict model blue").stdout.splitlines()) == 9


def test_mistakes_are_named_before_any_work(run, rows):
    Path("mine").mkdir()
    Path("mine/results.json").write_text("mine")
    np.savez("short.npz", **rows | {"y_train": rows["y_train"][:9]})
    np.savez("untested.npz", **rows | {"y_test": rows["y_test"] % 3})
    for line, status, message in [
        ("rows.npz -m best", 1, "--method must be one of robust"),
        ("rows.npz --noise 0.2,40", 2, "--noise"),
        ("rows.npz --noise nan", 2, "--noise"),
        ("rows.npz --labels worst", 1, "no array 'worst'"),
        ("rows.npz --preset paper", 1, "takes images"),
        ("rows.npz --device abacus", 1, "--device abacus"),
        ("rows.npz -o mine", 1, "mine is not empty"),
        ("short.npz", 1, "y_train must hold 200 labels"),
        ("untested.npz", 1, "no test samples of '3'"),
    ]:
        assert message in run(f"continual {line}", status=status).stderr
    assert Path("mine/results.json").read_text() == "mine"


def test_the_help_names_every_method_and_preset(run):
    assert set(METHODS) <= set(re.split(r"[\s,]+", run("continual run --help").stdout))
    assert set(PRESET.choices) == set(PRESETS)

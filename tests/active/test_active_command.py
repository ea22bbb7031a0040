import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from data.tiny_model import save_tiny_model

from pycrust.cli.active import command
from pycrust.experiments import networks
from pycrust.experiments.active import ActiveTrial, pretrained_network
from pycrust.experiments.datasets import read_data
from pycrust.models.reader import Reader

SMALL = "--initial 20 --rounds 2 --queries 10 --steps 2 --confirm 3 -j 1 --device cpu"


@pytest.fixture
def source(tmp_path):
    y = np.arange(90) % 3
    x = np.random.default_rng(0).integers(60, size=(90, 8, 8))
    x[np.arange(90), 3 * y] += 190
    x = x.astype(np.uint8)
    np.savez(tmp_path / "bars.npz", x_train=x[:60], y_train=y[:60], x_test=x[60:], y_test=y[60:])
    return tmp_path / "bars.npz"


def run(source, options):
    width = "" if "--model" in options else "--width 2"
    return CliRunner().invoke(command, [str(source), *f"{SMALL} {width} {options}".split()])


def test_a_sweep_prints_saves_and_resumes(source, tmp_path, monkeypatch):
    folder = tmp_path / "out"
    options = (
        f"--recipe roal --strategy dre,badge --strength 0,1/2 --epochs 40 --matrix -o {folder}"
    )
    result = run(source, options)
    assert result.exit_code == 0, result.output
    runs = json.loads((folder / "results.json").read_text())["runs"]
    assert [(r["strategy"], r["strength"]) for r in runs] == [
        (strategy, strength) for strategy in ("dre", "badge") for strength in (0, 0.5)
    ]
    for one in runs:
        assert [record["labels"] for record in one["history"]] == [20, 30, 40]
        assert one["by_round"]["fab"][1:] == [one["fab"]]
        assert one["worst_case"] <= one["pgd"] <= one["clean"] and one["clean"] > 0.9
    assert "roal, badge, λ 0.5, 20 labels\nRound" in result.stdout
    assert {"accuracy.png", "attacks.png", "results.csv"} < {p.name for p in folder.iterdir()}
    monkeypatch.setattr(ActiveTrial, "__call__", None)
    assert run(source, options).stdout == result.stdout


@pytest.mark.parametrize("pretrained", [False, True])
def test_a_run_resumes_from_its_last_round(source, tmp_path, pretrained):
    model = f"--model {save_tiny_model(tmp_path / 'tiny')} --image-size 16" if pretrained else ""
    run(source, f"--recipe roal --matrix {model} -o {tmp_path / 'out'}")
    (whole,) = json.loads((tmp_path / "out/results.json").read_text())["runs"]
    assert (whole["strategy"], whole["image_size"]) == ("entropy", 16 if pretrained else None)
    trial, shares = ActiveTrial(read_data(source, 32)), []

    def interrupt(share):
        if share > 0.7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trial(whole, tmp_path / "unfinished", interrupt)
    resumed = trial(whole, tmp_path / "unfinished", shares.append)
    assert min(shares) > 2 / 3
    assert resumed["by_round"] == whole["by_round"]
    assert resumed["history"][-1]["loss"] == whole["history"][-1]["loss"]


@pytest.mark.parametrize(("channels", "side"), [(1, None), (3, 20)])
def test_a_pretrained_network_sees_images_as_timm_prepares_them(tmp_path, channels, side):
    timm = pytest.importorskip("timm")
    from torchvision.transforms.v2 import functional

    folder, x = save_tiny_model(tmp_path / "tiny"), torch.rand(4, channels, 8, 8)
    original = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
    config = original.pretrained_cfg
    images = functional.resize(x.expand(-1, 3, -1, -1), [side or 32] * 2)
    expected = original(functional.normalize(images, config["mean"], config["std"]))
    features, logits = Reader(pretrained_network(folder, 3, side).eval(), x, None).read(x)
    torch.testing.assert_close(features, expected, rtol=1e-4, atol=1e-5)
    assert logits.shape == (4, 3)


def test_a_transformer_refuses_rows_and_another_size(source, tmp_path, monkeypatch):
    monkeypatch.setattr(networks, "load_timm", pytest.importorskip("timm").create_model)
    np.savez(tmp_path / "rows.npz", x=np.arange(160.0).reshape(80, 2), y=np.arange(80) % 2)
    assert "takes images" in str(run(tmp_path / "rows.npz", "--model test_vit").exception)
    result = run(source, "--model test_vit --image-size 16")
    assert "takes only --image-size 160" in str(result.exception)


@pytest.mark.slow
def test_rows_of_any_range_under_the_default_recipe(tmp_path):
    y = np.arange(80) % 2
    np.savez(tmp_path / "rows.npz", x=np.c_[9.0 * y - 5, np.arange(80) / 80], y=y)
    result = run(tmp_path / "rows.npz", "--rounds 1 --eps 0.5")
    assert result.stdout.splitlines()[1].split()[:2] == ["robust", "margin_medoids"]
    assert result.stdout.split()[-2:] == ["1.000", "1.000"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--rounds 9", "ask for 110 labels, but the pool has 60"),
        ("--strategy best", "--strategy must be one of"),
        ("--image-size 64", "--image-size is the input of a --model"),
        ("--model resnet18 --width 4", "give one of them"),
        ("--eps 1/0", "not a number from 0 up"),
        ("--strength nan", "not a number from 0 up"),
    ],
)
def test_bad_options_are_named(source, options, message):
    result = run(source, options)
    assert result.exit_code and message in f"{result.stderr}{result.exception}"

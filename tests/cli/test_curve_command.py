"""`pycrust curve` reports what `learning_curve` measures."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

import pycrust


def test_the_table_the_summary_and_the_plot(run, blobs):
    curve = pycrust.learning_curve(*blobs[:2])
    result = run("curve x.npy -l y.npy --plot c.svg")
    assert result.stdout.startswith("size,accuracy,random\n7,1,")
    table = np.loadtxt(io.StringIO(result.stdout), delimiter=",", skiprows=1)
    np.testing.assert_allclose(table.T, [curve.sizes, curve.accuracy, curve.random], atol=1e-4)
    assert "k = 7 comes within a point of all 144 training samples: 100.0%" in result.stderr
    assert Path("c.svg").read_text("utf-8") == curve.svg()


def test_it_says_when_picks_beat_all_the_data(run, blobs):
    assert "beat" not in run("curve x.npy -l y.npy --sizes 50").stderr
    x, y = load_digits(return_X_y=True)
    np.savez("d.npz", x=x, y=(y + (np.random.default_rng(0).random(len(y)) < 0.35)) % 10)
    result = run("curve d.npz --key x -l y --sizes 20,300")
    best = float(result.stdout.splitlines()[2].split(",")[1])
    assert f"The picks beat all the data, and do best at k = 300: {best:.1%}." in result.stderr


def test_sizes_and_json(run, blobs):
    assert run("curve x.npy -l y.npy --sizes 50%,6 -o c.json -q").output == ""
    saved = json.loads(Path("c.json").read_text())
    assert (saved["sizes"], saved["suggested"]) == ([6, 72, 144], 6)
    assert saved["accuracy"] == [1, 1, 1] and 28 <= saved["held_out"] <= 36


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--plot c.png", 2, "name it c.svg"),
        ("-o c.svg", 2, "--plot draws it"),
        ("-o c.npy", 2, ".csv, .npz or .json"),
        ("--sizes 5/class", 2, "--sizes"),
        ("--sizes 0,ten", 2, "--sizes"),
        ("--sizes 170", 1, "only 144 rows"),
        ("--plot nowhere/c.svg", 1, "no folder"),
    ],
)
def test_refusals(run, blobs, options, status, message):
    assert message in run(f"curve x.npy -l y.npy {options}", status=status).stderr

"""A saved learner prepares images as it did when it was made."""

import json
from pathlib import Path

import numpy as np
import pytest
from data.sar_files import NAMES, save_picture, vehicles

from pycrust.continual import Learner
from pycrust.experiments.networks import small_cnn

pytest.importorskip("PIL")
STORED = Path(__file__).parents[1] / "stored" / "learner_notes"
QUICK = "--epochs 4 --device cpu"


@pytest.fixture
def chips(run):
    """The same chips in named/, under MSTAR's names, and in renamed/."""
    x, y, _ = vehicles(6, 44)
    x = np.kron(x, np.ones((4, 4), np.uint8))
    for row, label in enumerate(y):
        for folder, name in (("named", f"HB{row:05}.000.png"), ("renamed", f"chip{row:05}.png")):
            save_picture(Path(folder, NAMES[label], name), x[row])


def answers(run, file, images):
    lines = run(f"continual predict {file} {images} --device cpu").stdout.split()[1:]
    return [line.partition(",")[2] for line in lines]


def opened(file):
    return Learner.load(file, small_cnn(3, 2))


def with_notes(file, notes):
    learner = opened(file)
    learner.notes = notes
    learner.save(file)


@pytest.mark.parametrize("first", ["named", "renamed", "renamed --crop 64"])
def test_names_count_for_nothing_once_a_learner_is_made(run, chips, first):
    run(f"continual learn saved {first} {QUICK} -m random")
    assert answers(run, "saved", "named") == answers(run, "saved", "renamed")
    run(f"continual learn saved {'renamed' if first == 'named' else 'named'} --device cpu")
    buffer = opened("saved").buffer
    x = buffer.x[buffer.ids.argsort()]
    assert len(x) == 48 and (x[:24] == x[24:]).all()


def test_crop_stands_in_for_the_names_and_is_fixed(run, chips):
    run(f"continual learn one named {QUICK}")
    run(f"continual learn other renamed --crop 96 {QUICK}")
    assert answers(run, "one", "named") == answers(run, "other", "renamed")
    assert "--crop is fixed" in run("continual learn one named --crop 64", status=1).stderr


def test_later_frames_take_the_stored_scale(run):
    ramp = np.tile(np.linspace(0, 1, 32), (32, 1))
    frames = {
        "day/a": 4000 * ramp,
        "day/b": 4000 * ramp.T,
        "night": 200 * ramp,
        "glare": 9e3 * ramp,
    }
    for folder, frame in frames.items():
        for number in range(3):
            save_picture(Path(folder, f"{number}.png"), frame.astype(np.uint16))
    notes = [
        run(f"continual learn saved {folder} {QUICK} -m random -q").stderr
        for folder in ("day", "night", "glare")
    ]
    assert notes[:2] == ["", ""] and "from 0 to 4095: values beyond it saturate" in notes[2]
    buffer = opened("saved").buffer
    expected = np.interp(np.floor(list(frames.values())), (0, 4095), (0, 255)).repeat(3, 0)
    np.testing.assert_allclose(buffer.x[buffer.ids.argsort(), 0], expected, atol=0.51)
    assert answers(run, "saved", "night") == answers(run, "saved", "night glare")[:3]


@pytest.mark.parametrize("stored", sorted(STORED.iterdir()), ids=lambda file: file.stem)
def test_the_notes_of_every_version_serve_renamed_chips(run, chips, stored):
    run(f"continual learn saved named {QUICK}")
    expected = answers(run, "saved", "named")
    with_notes("saved", json.loads(stored.read_text()))
    assert answers(run, "saved", "named") == answers(run, "saved", "renamed") == expected
    assert "knows 4 classes" in run(f"continual learn saved renamed {QUICK}").stderr
    assert answers(run, "saved", "named") == answers(run, "saved", "renamed")


def test_version_1_still_scales_what_it_learned_scaled(run, chips):
    run(f"continual learn saved renamed {QUICK}")
    expected = answers(run, "saved", "renamed")
    with_notes("saved", json.loads((STORED / "1.json").read_text()))
    assert answers(run, "saved", "renamed") == expected


def test_a_later_version_is_refused(run, chips):
    run(f"continual learn saved named {QUICK}")
    with_notes("saved", Learner.read_notes("saved") | {"version": 3})
    assert "later version" in run("continual predict saved named", status=1).stderr

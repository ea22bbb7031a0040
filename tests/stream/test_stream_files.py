"""A stream that is saved and resumed."""

import numpy as np
import pytest
import safetensors.numpy
from streaming import GIVEN, X, assert_same, streamed

import pycrust
from pycrust.selection.sealed import Format, Revisions

NAMES = np.array(["ant", "bee", "żuk", "", "a longer name"])


@pytest.mark.parametrize(
    ("k", "labels", "options"),
    [
        (30, None, {"metric": "cosine", "seed": 5}),
        (30, GIVEN, {"by_class": False}),
        (30, GIVEN, {"method": "medoids", "sample_weight": np.linspace(0, 1, len(X))}),
        ({"ant": 9, "żuk": 4}, NAMES[GIVEN], {"seed": 2**70}),
    ],
)
def test_a_resumed_stream_ends_as_an_unbroken_one(tmp_path, k, labels, options):
    path, settings = tmp_path / "stream.safetensors", dict(options)
    weights = settings.pop("sample_weight", None)
    pycrust.StreamSelector(k, **settings).save(path)
    for stop in (0, 10, 1536, 4000, len(X)):
        stream = pycrust.StreamSelector.load(path)
        rows = slice(stream.seen, stop)
        stream.add(
            X[rows],
            None if labels is None else labels[rows],
            sample_weight=None if weights is None else weights[rows],
        )
        stream.save(path)
    assert_same(pycrust.StreamSelector.load(path).result(), streamed(X, k, labels, **options))
    assert list(tmp_path.iterdir()) == [path]


@pytest.fixture
def saved(tmp_path):
    stream = pycrust.StreamSelector(10)
    stream.add(X[:2000], GIVEN[:2000])
    stream.save(tmp_path / "state")
    return tmp_path / "state"


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-900] + bytes([data[-900] ^ 1]) + data[-899:],
        lambda data: data.replace(b": 2000", b": 2001"),
        lambda data: data.replace(b'"F32"', b'"I32"'),
        lambda data: safetensors.numpy.save({"weight": np.ones(3)}),
    ],
)
def test_a_damaged_file_is_refused_by_name(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(ValueError, match=r"state is (damaged|not a saved stream)"):
        pycrust.StreamSelector.load(saved)


def test_another_version_and_a_missing_file_are_refused(saved):
    with pytest.raises(ValueError, match="format version 1, but this pycrust reads version 2"):
        Format("pycrust.StreamSelector", "2", "stream").read(saved, Revisions())
    with pytest.raises(FileNotFoundError, match="no such file"):
        pycrust.StreamSelector.load(saved.parent)


def test_a_failed_save_keeps_the_old_file(saved, monkeypatch):
    def full_disk(descriptor):
        raise OSError("no space left")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        pycrust.StreamSelector(3).save(saved)
    assert pycrust.StreamSelector.load(saved).seen == 2000

import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import pycrust
from pycrust.data import noise, scenarios
from pycrust.replay.quotas import quotas


def blobs(n=1200, classes=6, rate=0.0):
    random = np.random.default_rng(0)
    y = np.arange(n) % classes
    x = (random.normal(size=(n, 10)) + 7 * np.eye(10)[y]).astype(np.float32)
    return noise.flipped(noise.Training.clean(x, y), rate, classes, random)


def purity(buffer, data, arrivals):
    return 1 - data.corrupted[np.concatenate(arrivals)][buffer.ids].mean()


@pytest.mark.parametrize("scenario", scenarios.SCENARIOS)
def test_the_buffer_ends_full_balanced_and_clean(scenario):
    data, buffer = blobs(rate=0.4), pycrust.ReplayBuffer(60)
    arrivals = [e.rows for e in scenarios.split(data.y, scenario, np.random.default_rng(0))]
    for rows in arrivals:
        buffer.update(data.x[rows], data.y[rows])
    assert len(buffer) == 60
    assert np.bincount(buffer.y).min() >= 8
    assert purity(buffer, data, arrivals) > 0.93


def test_updates_by_mini_batch_clean_the_buffer_too():
    data, buffer = blobs(rate=0.3), pycrust.ReplayBuffer(120)
    arrivals = np.array_split(np.arange(1200), 40)
    for rows in arrivals:
        buffer.update(data.x[rows], data.y[rows])
    assert purity(buffer, data, arrivals) > 0.93


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1e6, 0), (1e45, 0), (1, 1e10)])
def test_clean_labels_are_believed_and_every_mode_is_covered(scale, offset):
    data, buffer = blobs(), pycrust.ReplayBuffer(6)
    buffer.update(scale * data.x.astype(float) + offset, data.y // 3)
    assert sorted(data.y[buffer.ids]) == list(range(6))


@pytest.mark.parametrize("n", [300, 3000])
@pytest.mark.parametrize("noise_scale", [1e-3, 1e3])
def test_neither_a_few_loud_columns_nor_many_quiet_ones_hide_the_classes(n, noise_scale):
    data, width = blobs(n, rate=0.4), 2000 if noise_scale < 1 else 3
    idle = noise_scale * np.random.default_rng(1).standard_normal((n, width), np.float32)
    buffers = [pycrust.ReplayBuffer(60, threads=threads) for threads in (1, 3)]
    for buffer in buffers:
        buffer.update(np.hstack([data.x, idle]), data.y)
    assert purity(buffer, data, [np.arange(n)]) > 0.95
    assert buffers[0].trust.tolist() == buffers[1].trust.tolist()


def test_every_mode_is_covered_whatever_the_units_of_the_columns():
    data, buffer = blobs(), pycrust.ReplayBuffer(6)
    buffer.update(data.x * np.logspace(-3, 3, 10), data.y // 3)
    assert sorted(data.y[buffer.ids]) == list(range(6))


@pytest.mark.parametrize("capacity", [60, 600])
def test_outliers_are_not_kept_even_if_there_is_room(capacity):
    data, buffer = blobs(300), pycrust.ReplayBuffer(capacity)
    data.x[:3] = 30 * np.random.default_rng(1).normal(size=(3, 10))
    buffer.update(data.x, data.y)
    assert buffer.ids.min() >= 3
    assert len(buffer) == min(capacity, 297)


def test_a_class_of_one_among_thousands_is_kept():
    x, buffer = blobs(9000).x, pycrust.ReplayBuffer(4)
    buffer.update(x, np.arange(9000) == 1)
    assert 1 in buffer.ids


def test_an_embedding_that_works_in_place_changes_no_sample():
    data, buffer = blobs(60), pycrust.ReplayBuffer(10)
    x = data.x.copy()
    buffer.update(x, data.y, embedding=lambda rows: np.negative(rows, out=rows))
    assert x.tolist() == data.x.tolist()
    assert buffer.x.tolist() == data.x[buffer.ids].tolist()


@pytest.mark.parametrize("as_method", [False, True])
def test_a_network_embeds_in_eval_mode_and_is_left_as_it_was(as_method):
    data, (ours, plain) = blobs(257, rate=0.3), (pycrust.ReplayBuffer(30) for _ in range(2))
    x, network = torch.from_numpy(data.x), nn.Sequential(nn.BatchNorm1d(10), nn.Dropout(0.9))
    network.append(nn.Dropout().eval())
    ours.update(
        x if as_method else data.x, data.y, embedding=network.forward if as_method else network
    )
    assert [module.training for module in network] == [True, True, False]
    assert network[0].num_batches_tracked == 0
    plain.update(x, data.y, embedding=network.eval()(x))
    assert ours.ids.tolist() == plain.ids.tolist()


@pytest.mark.parametrize("names", [["cat", "dog", "heron"], [-4, 70, 900]])
def test_labels_of_any_kind(names):
    data, buffer = blobs(90, 3), pycrust.ReplayBuffer(9)
    for rows in (data.y < 2, data.y == 2):
        buffer.update(data.x[rows], [names[code] for code in data.y[rows]])
    assert sorted(buffer.sample(9)[1].tolist()) == sorted(names * 3)


def test_tensors_stay_tensors_and_are_copied():
    x, buffer = torch.rand(30, 3, 20, 20, requires_grad=True), pycrust.ReplayBuffer(50)
    inputs = x.bfloat16()
    buffer.update(inputs, torch.arange(30) % 3)
    inputs.data.zero_()
    xb, yb = buffer.sample(64)
    assert (xb.shape, xb.dtype, yb.dtype) == ((64, 3, 20, 20), torch.bfloat16, torch.int64)
    assert not xb.requires_grad
    assert buffer.x.equal(x.bfloat16()[buffer.ids])


@pytest.mark.parametrize("as_function", [False, True])
def test_the_embedding_is_where_labels_are_judged(as_function):
    data, buffer = blobs(600, 3, 0.3), pycrust.ReplayBuffer(30)
    arrivals = np.split(np.arange(600), 2)
    for rows in arrivals:
        embedding = (lambda x: data.x[x[:, 0]]) if as_function else data.x[rows]
        buffer.update(rows[:, None], data.y[rows], embedding)
    assert purity(buffer, data, arrivals) == 1


def test_bad_input_is_named_and_changes_nothing():
    data, buffer = blobs(60), pycrust.ReplayBuffer(10)
    with pytest.raises(ValueError, match="empty"):
        buffer.sample(1)
    buffer.update(data.x, data.y)
    held = buffer.ids.tolist()
    buffer.update([], [])
    for arguments, message in [
        ((np.where(np.arange(60)[:, None] == 4, np.nan, data.x), data.y), "row 4"),
        ((data.x[:, :3], data.y), r"shape \(10,\), as before"),
        ((data.x, data.y.astype(str)), "y must hold integers"),
        ((data.x, data.y.astype(np.uint64)), "got uint64"),
        (({"image": data.x}, data.y), "got dict"),
        ((data.x, data.y[:5]), "one entry for each of 60"),
        ((data.x, data.y, data.x), "every time or never"),
    ]:
        with pytest.raises(ValueError, match=message):
            buffer.update(*arguments)
    assert (buffer.ids.tolist(), buffer.seen) == (held, 60)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, 12), st.lists(st.lists(st.integers(0, 3), max_size=15), max_size=4))
def test_duplicates_and_tiny_updates_fill_the_buffer_with_distinct_samples(capacity, updates):
    buffer = pycrust.ReplayBuffer(capacity)
    for labels in updates:
        buffer.update(np.zeros((len(labels), 2)), np.array(labels, int))
        assert len(set(buffer.ids)) == len(buffer) == min(capacity, buffer.seen)
        assert np.isfinite(buffer.trust).all()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 60), st.lists(st.tuples(st.integers(0, 20), st.integers(1, 99)), min_size=1))
def test_quotas_use_the_capacity_and_respect_what_is_there(capacity, classes):
    available, claims = np.array(classes).T
    for shares in (quotas(capacity, available, claims), equal := quotas(capacity, available)):
        assert shares.sum() == min(capacity, available.sum())
        assert ((shares >= 0) & (shares <= available)).all()
    assert (equal[equal < available] >= equal.max() - 1).all()


FORMS = {
    "arrays": lambda x, y: (x, y),
    "tensors": lambda x, y: (torch.from_numpy(x).bfloat16(), torch.from_numpy(y)),
    "names": lambda x, y: (torch.from_numpy(x), y.astype(str).astype(object)),
    "big-endian floats": lambda x, y: (x.astype(">f4"), y),
    "big-endian integers": lambda x, y: (x.astype(">i2"), y),
    "objects, as from a table": lambda x, y: (x.astype(object), y),
    "embedded": lambda x, y: (x > 1, y.astype(object), x),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_buffer_that_is_saved_and_loaded_at_every_step_goes_on_unchanged(form, tmp_path):
    data, path = blobs(300, rate=0.3), tmp_path / "buffer"
    unbroken, resumed = (pycrust.ReplayBuffer(30, seed=5) for _ in range(2))
    for rows in np.split(np.arange(300), 3):
        resumed.save(path)
        resumed = pycrust.ReplayBuffer.load(path)
        for buffer in (unbroken, resumed):
            buffer.update(*form(data.x[rows], data.y[rows]))
        for ours, theirs in zip(resumed.sample(7), unbroken.sample(7), strict=True):
            assert (ours.dtype, ours.tolist()) == (theirs.dtype, theirs.tolist())
    assert (resumed.ids.tolist(), resumed.seen) == (unbroken.ids.tolist(), 300)
    assert resumed.trust.tolist() == unbroken.trust.tolist()


def test_loading_moves_tensors_on_request_and_refuses_other_files_by_name(tmp_path):
    buffer, path = pycrust.ReplayBuffer(4), tmp_path / "buffer"
    buffer.update(torch.eye(4), torch.arange(4))
    buffer.save(path)
    assert pycrust.ReplayBuffer.load(path, device="meta").x.is_meta
    with pytest.raises(ValueError, match="buffer is not a saved stream"):
        pycrust.StreamSelector.load(path)
    content = path.read_bytes()
    for damaged in (content[:-9], content[:-1] + bytes([content[-1] ^ 1])):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="buffer is damaged"):
            pycrust.ReplayBuffer.load(path)
    pycrust.StreamSelector(2).save(path)
    with pytest.raises(ValueError, match="buffer is not a saved replay buffer"):
        pycrust.ReplayBuffer.load(path)


def test_the_buffer_needs_no_torch(tmp_path):
    code = (
        "import sys, pycrust; b = pycrust.ReplayBuffer(2); b.update([[0], [1], [2]], [0, 1, 1]);"
        "b.save(sys.argv[1]); b = b.load(sys.argv[1]);"
        "sys.exit('torch' in sys.modules or len(b) != 2)"
    )
    assert (
        subprocess.run([sys.executable, "-c", code, tmp_path / "buffer"], check=False).returncode
        == 0
    )

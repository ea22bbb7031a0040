"""Workers that are not forked map the user's files, and get no copies of them."""

import copy
import multiprocessing
import pickle
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from pycrust.models import CoresetSampler, coreset, last_layer_gradients
from pycrust.models.samples import as_samples

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
X = np.arange(600 * 512, dtype=np.float32).reshape(600, 512)
Y = np.arange(600) % 3


class Watched:
    """Says when a worker has started. It is its own `worker_init_fn`'s object."""

    def __init__(self, x):
        self.x, self.started = x, False

    def start(self, number):
        self.started = True

    def __len__(self):
        return len(self.x)

    def __getitem__(self, row):
        assert self.started or torch.utils.data.get_worker_info() is None
        assert not self.x.flags.owndata and mapped(self.x)
        return torch.tensor(self.x[row]), Y[row]


def mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return type(array).__name__ == "mmap"


def is_mapped(batch):
    return torch.utils.data.default_collate(batch), mapped(
        torch.utils.data.get_worker_info().dataset.samples.dataset.x
    )


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "a b.npy", X)
    return tmp_path / "a b.npy"


@pytest.fixture
def sent(monkeypatch):
    """The bytes that a new process would get, without the seconds that it takes to start one."""

    def sent(value):
        with monkeypatch.context() as patch:
            patch.setattr("pycrust.models.memory_maps.get_spawning_popen", object)
            return pickle.dumps(value)

    return sent


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize("mode", ["r", "r+"])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x[77:],
        lambda x: x[::-3, 5:400:2],
        lambda x: x.T[9:],
        lambda x: np.asarray(x).view(np.int16)[1:, 1:],
        lambda x: torch.from_numpy(x)[100:, ::2],
    ],
)
def test_any_view_of_a_map_travels_as_its_place(path, sent, mode, view):
    x = view(np.load(path, mmap_mode=mode))
    message = sent(as_samples((x, np.zeros(len(x), np.uint8))))
    assert len(message) < 3000
    np.testing.assert_array_equal(pickle.loads(message).dataset.x, view(X))


def test_maps_are_found_in_mappings_coresets_and_tensor_data_sets(path, sent):
    x = np.load(path, mmap_mode="r+")
    subset = coreset(nn.Linear(512, 3), (x, Y), 6, method="random")
    for data in (({"a": x, "b": x[:, :9]}, Y), subset, TensorDataset(torch.from_numpy(x))):
        samples = as_samples(data)
        message = sent(samples)
        assert len(message) < 10_000
        torch.testing.assert_close(pickle.loads(message).fetch([5, 1]), samples.fetch([5, 1]))
    assert len(sent(subset)) < 10_000


def test_a_map_further_into_a_file_that_has_since_been_replaced(path, sent):
    x = np.memmap(path, np.float32, "r", 128 + X[:70].nbytes, (530, 512))
    np.save(path.with_name("new.npy"), -X)
    path.with_name("new.npy").replace(path)
    message = sent(as_samples((x, Y[70:])))
    assert len(message) < 10_000
    np.testing.assert_array_equal(pickle.loads(message).dataset.x, X[70:])


def test_a_file_that_is_replaced_on_the_way_is_named(path, sent):
    samples = as_samples((np.load(path, mmap_mode="r"), Y))
    message = sent(samples)
    np.save(path.with_name("new.npy"), -X)
    path.with_name("new.npy").replace(path)
    with pytest.raises(OSError, match=r"a b\.npy was replaced"):
        pickle.loads(message)


def test_what_is_not_in_a_file_travels_by_value(path, sent):
    changed = np.load(path, mmap_mode="c")
    changed[3] = -1
    for x in (changed, np.load(path, mmap_mode="r") + 1, np.asfortranarray(X)):
        arrived = pickle.loads(sent(as_samples((x, Y)))).dataset.x
        np.testing.assert_array_equal(arrived, x)
        assert arrived.flags.writeable


def test_a_data_set_may_refer_to_its_holder(path, sent):
    samples = as_samples(Watched(np.load(path, mmap_mode="r")))
    samples.dataset.holder = samples
    np.testing.assert_array_equal(pickle.loads(sent(samples)).fetch([4])[0], X[[4]])


def test_other_pickles_and_copies_hold_the_values(path):
    x = np.load(path, mmap_mode="r+")
    subset = coreset(nn.Linear(512, 3), (x, Y), 6, method="random")
    saved, copied = pickle.dumps(subset), copy.deepcopy(subset)
    x[:] = 0
    for kept in (pickle.loads(saved), copied):
        np.testing.assert_array_equal(kept[2][0], X[subset.indices[2]])


@pytest.mark.parametrize("method", ["forkserver", "spawn"])
def test_the_samplers_workers_read_the_file(path, method):
    sampler = CoresetSampler(nn.Linear(512, 3), (np.load(path, mmap_mode="r")[50:], Y[50:]), 1.0)
    context = multiprocessing.get_context(method)
    loader = sampler.loader(num_workers=1, multiprocessing_context=context, collate_fn=is_mapped)
    batches, shared = zip(*loader, strict=True)
    x, y = (torch.cat(column).numpy() for column in zip(*batches, strict=True))
    assert all(shared)
    order = x[:, 0].argsort()
    assert (x[order] == X[50:]).all() and (y[order] == Y[50:]).all()


def test_a_users_data_set_keeps_its_map_and_its_own_start_up(path):
    data, model = Watched(np.load(path, mmap_mode="r")), nn.Linear(512, 3)
    options = {"worker_init_fn": data.start, "multiprocessing_context": "forkserver"}
    found = last_layer_gradients(model, DataLoader(data, 200, num_workers=1, **options))
    np.testing.assert_array_equal(found.features, X)

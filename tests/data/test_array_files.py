"""Array files, and labels and lists in second files."""

import pickle
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import save_file

from pycrust.data.keeping import read_keep
from pycrust.data.loading import FIND, load
from pycrust.data.samples import Reading

X = np.random.default_rng(0).integers(0, 200, (12, 4, 5)).astype(np.float32)
Y = np.arange(12) % 3


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    return tmp_path


def distances(rows):
    rows = np.asarray(rows, np.float64).reshape(len(rows), -1)
    return np.linalg.norm(rows[:, None] - rows, axis=2)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8", ">f4", "i8"])
def test_npy_keeps_every_distance_and_is_mapped(here, dtype, order):
    np.save("x.npy", np.array(X, dtype, order=order))
    samples = load(here / "x.npy", reading=Reading(memory_limit=64))
    assert isinstance(samples.features, np.memmap)
    np.testing.assert_allclose(distances(samples.features), distances(X))
    in_place = np.shares_memory(samples.features, samples.pictures)
    assert in_place == (dtype not in (">f4", "i8"))


@pytest.mark.parametrize("limit", [64, 1 << 20])
@pytest.mark.parametrize("name", ["a.npz", "packed.npz", "a.safetensors"])
def test_named_arrays(here, name, limit):
    arrays = {"images": X, "y": Y, "w": Y / 2}
    np.savez("a.npz", **arrays)
    np.savez_compressed("packed.npz", **arrays)
    save_file(arrays, "a.safetensors")
    sources = {"labels": FIND, "weights": "W", "embedding": "x.npy"}
    samples = load(here / name, sources, reading=Reading(memory_limit=limit))
    np.testing.assert_array_equal(samples.features, X.reshape(12, 20))
    np.testing.assert_array_equal(samples.extras["embedding"], samples.features)
    np.testing.assert_array_equal(samples.extras["labels"], Y)
    np.testing.assert_array_equal(samples.extras["weights"], Y / 2)


def test_bfloat16(here):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_file

    tensor = torch.tensor(X[:, 0] / 7).bfloat16()
    save_file({"h": tensor}, "h.safetensors")
    np.testing.assert_array_equal(load(here / "h.safetensors").features, tensor.float())


def test_two_candidate_arrays_need_a_key(here):
    np.savez("a.npz", x_train=X, x_test=X[:3])
    with pytest.raises(ValueError, match=r"'x_train', 'x_test'.*--key"):
        load(here / "a.npz")
    assert len(load(here / "a.npz", key="x_test").features) == 3


def test_pickles_are_refused_unread(here):
    class Trap:
        def __reduce__(self):
            return open, ("sprung", "w")

    np.save("a.npy", np.array([Trap()]))
    np.savez("a.npz", x=np.array([Trap()]))
    for name in ("a.pkl", "a.pt", "disguised.npy"):
        (here / name).write_bytes(pickle.dumps(Trap()))
    for name in ("a.npy", "a.npz", "a.pkl", "a.pt", "disguised.npy"):
        with pytest.raises(ValueError, match=r"pickle|not a \.npy"):
            load(here / name)
    assert not (here / "sprung").exists()


@pytest.mark.parametrize("share", [0, 0.02, 0.7])
@pytest.mark.parametrize("name", ["x.npy", "a.npz", "a.safetensors"])
def test_files_cut_short_are_named(here, name, share):
    np.savez("a.npz", x=X)
    save_file({"x": X}, "a.safetensors")
    data = (here / name).read_bytes()
    (here / name).write_bytes(data[: int(share * len(data))])
    with pytest.raises(ValueError, match=f"{name} is damaged"):
        load(here / name)


def test_what_fits_nowhere_is_refused(here, monkeypatch):
    np.savez_compressed("a.npz", x=X)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(ValueError, match="TMPDIR"):
        load(here / "a.npz", reading=Reading(memory_limit=64))


@pytest.mark.parametrize(
    ("header", "row", "source"),
    [
        ("", "{y}", "y.txt"),
        ("", "{y}.000e+00", "y.txt"),
        ("Label\n", "{y}", "y.csv"),
        ("kind\n", " {y} ", "y.csv"),
        ("# exported today\nPets\n\nlabel\n", "{y}", "y.csv"),
        (",0\n", "{i},{y}", "y.csv"),
        ("\ufeffid;class\n", "{i};{y}", "y.csv"),
        ("My labels\n\nid,kind,other\n", "{i},{y},5", "y.csv:Kind"),
        ("", "{i},{y}", "y.csv:2"),
    ],
)
def test_labels_from_a_text_file(here, header, row, source):
    text = header + "".join(row.format(i=i, y=y) + "\n" for i, y in enumerate(Y))
    (here / source.split(":")[0]).write_text(text, encoding="utf-8")
    np.testing.assert_array_equal(load(here / "x.npy", {"labels": source}).extras["labels"], Y)


@pytest.mark.parametrize("stored", [Y, Y[:, None], Y.astype(float), np.eye(3)[Y]])
def test_labels_from_an_array(here, stored):
    np.save("y.npy", stored)
    labels = load(here / "x.npy", {"labels": "y.npy"}).extras["labels"]
    assert labels.dtype == np.int64
    np.testing.assert_array_equal(labels, Y)


@pytest.mark.parametrize("values", [Y[:11], [*Y, 0], ["label", *Y[:11]], ["big cat"] * 13])
def test_labels_of_another_length_are_refused(here, values):
    (here / "y.csv").write_text("\n".join(map(str, values)))
    with pytest.raises(ValueError, match="rows, but there are 12 samples"):
        load(here / "x.npy", {"labels": "y.csv"})


def test_a_second_table_is_joined_on_ids(here):
    (here / "x.csv").write_text("id,a\np,0.5\nq,1.5\nr,0.1\n")
    (here / "y.csv").write_text("ID,label\nr,3\nzz,9\np,1\nq,2\n")
    assert load(here / "x.csv", {"labels": "y.csv"}).extras["labels"].tolist() == [1, 2, 3]
    (here / "y.csv").write_text("id,label\nr,3\nzz,9\np,1\n")
    with pytest.raises(ValueError, match="no row for 'q'"):
        load(here / "x.csv", {"labels": "y.csv"})


def test_lists_of_rows_to_keep(here):
    samples = load(here / "x.npy")
    (here / "a.txt").write_text("3\n\n7\n")
    (here / "a.csv").write_text("index,weight\n3,1.5\n7,2\n")
    np.savez("a.npz", indices=[3, 7], weights=[1.5, 2])
    np.save("mask.npy", np.isin(np.arange(12), [3, 7]))
    (here / "b.csv").write_text("sep=;\nFirst round;\nweight;index\n1,5;3\n2;7\n")
    for source in ("3, 7", "a.txt", "a.csv", "b.csv", "a.npz", "mask.npy"):
        assert read_keep(source, samples, Reading()).tolist() == [3, 7]
    (here / "a.txt").write_text("3\n12\n")
    with pytest.raises(ValueError, match="line 2: '12' is not an index below 12"):
        read_keep("a.txt", samples, Reading())


@pytest.mark.parametrize(("role", "heading"), [("labels", "weight"), ("weights", "label")])
def test_labels_and_weights_never_stand_in_for_each_other(here, role, heading):
    (here / "m.csv").write_text(f"id,{heading}\n" + "".join(f"s{i},{i % 3}\n" for i in range(12)))
    with pytest.raises(ValueError, match=f"pass --{role} m.csv:COLUMN"):
        load(here / "x.npy", {role: "m.csv"})
    assert load(here / "x.npy", {role: f"m.csv:{heading}"}).extras[role].tolist() == Y.tolist()


def test_an_archive_that_points_before_its_start_is_named(here):
    np.savez("a.npz", x=X)
    data = bytearray((here / "a.npz").read_bytes())
    data[-4] = 0x7F  # in the offset of the directory
    (here / "a.npz").write_bytes(data)
    with pytest.raises(ValueError, match=r"a\.npz is damaged"):
        load(here / "a.npz")

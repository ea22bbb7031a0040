import hashlib
import os
import pickle
import re
import unicodedata

import numpy as np
import pytest
from data.sar_files import (
    save_chip,
    save_idx,
    save_mask,
    save_mstar,
    save_picture,
    save_scene,
    vehicles,
)
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pycrust.data import datasets
from pycrust.data.samples import Reading

pytest.importorskip("PIL")
RANDOM = np.random.default_rng(0)
MAGNITUDE = RANDOM.random((9, 7), np.float32)
MASK = vehicles(1, 20)[2][0]


def noise(*shape):
    return RANDOM.integers(0, 256, shape, np.uint8)


def refused(path, message):
    return pytest.raises(ValueError, match=f"(?s)(?=.*{re.escape(str(path))}).*(?:{message})")


@pytest.mark.parametrize("native", [0, 512, None])
def test_a_chip_has_magnitudes_phases_and_a_header(tmp_path, native):
    path = save_chip(tmp_path / "a.000", MAGNITUDE, phase=-MAGNITUDE, native_header_length=native)
    chip = datasets.read_chip(path)
    assert (chip.magnitude == MAGNITUDE).all() and (chip.phase == -MAGNITUDE).all()
    assert chip.header["TargetType"] == "t72_tank"
    assert chip.pixels.max() == 255
    assert np.corrcoef(chip.pixels.ravel(), MAGNITUDE.ravel())[0, 1] > 0.999


@settings(max_examples=60, derandomize=True, suppress_health_check=list(HealthCheck), deadline=None)
@given(st.data())
def test_any_cut_or_changed_byte_of_the_payload_is_reported(tmp_path, data):
    whole = bytearray((path := save_chip(tmp_path / "HB03787.015", MAGNITUDE)).read_bytes())
    path.write_bytes(whole[: data.draw(st.integers(0, len(whole) - 1))])
    with refused(path, "cut short|empty|not a Phoenix chip"):
        datasets.read_chip(path)
    whole[-data.draw(st.integers(1, 8 * MAGNITUDE.size))] ^= data.draw(st.integers(1, 255))
    path.write_bytes(whole)
    with refused(path, "checksum"):
        datasets.read_chip(path)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"NumberOfRows": 10**15}, "cut short"),
        ({"NumberOfRows": -9}, "NumberOfRows"),
        ({"NumberOfColumns": None}, "NumberOfColumns"),
        ({"NumberOfRows": 0}, "no pixels"),
        ({"phase": MAGNITUDE * np.nan}, "NaN"),
    ],
)
def test_a_senseless_chip_is_refused(tmp_path, entries, message):
    with refused(path := save_chip(tmp_path / "a.000", MAGNITUDE, **entries), message):
        datasets.read_chip(path)


def test_a_full_scene_has_16_bit_values(tmp_path):
    magnitude, phase = RANDOM.integers(0, 1 << 16, (130, 110)), RANDOM.integers(0, 4096, (130, 110))
    scene = datasets.read_chip(path := save_scene(tmp_path / "HB06158", magnitude, phase))
    assert (
        scene.full_scene and (scene.magnitude == magnitude).all() and (scene.phase == phase).all()
    )
    expected = np.minimum(255, 255 * magnitude / np.percentile(magnitude, 99.5))
    np.testing.assert_allclose(scene.pixels, expected, atol=0.51)
    path.write_bytes(path.read_bytes()[:-1])
    with refused(path, f"scene is cut short, at .* of {path.stat().st_size + 1:,} bytes"):
        datasets.read_chip(path)


def test_full_scenes_are_labelled_by_folder_and_scaled_whole(tmp_path):
    edge = np.where(np.arange(400) < 100, 9000, 0) * np.ones((300, 1), int)
    save_scene(tmp_path / "left" / "HB06158", edge, 0 * edge)
    path = save_scene(tmp_path / "right" / "HB06159", edge[:, ::-1], 0 * edge)
    data = datasets.read(tmp_path, 16)
    assert data.classes == ["left", "right"]
    assert data.train.x[:, 0, 0, [0, -1]].tolist() == [[255, 0], [0, 255]]
    (tmp_path / "left" / "HB06158").unlink()
    save_chip(tmp_path / "left" / "HB06158.015", MAGNITUDE)
    with refused(path, "no TargetType"):
        datasets.read(tmp_path, 16)


def test_raw_mstar_is_labelled_by_header_and_split_by_depression(tmp_path):
    save_mstar(tmp_path)
    folder, notes = tmp_path / "chips", []
    save_chip(folder / "30_DEG" / "HB30000.000", MAGNITUDE, "t72_tank", 30)
    save_picture(folder / "17_DEG" / "COL1" / "BMP2" / "HB17000.JPG", noise(9, 9))
    (folder / "INDEX.HTM").write_text("<html>")
    data = datasets.read(folder, masks=tmp_path / "masks", reading=Reading(note=notes.append))
    assert data.classes == ["bmp2_tank", "t62_tank", "t72_tank", "zil131_tank"]
    for part, angle in ((data.train, "17"), (data.test, "15")):
        assert part.x.shape == (16, 1, 96, 96) and np.bincount(part.y).tolist() == [4] * 4
        assert all(f"{angle}_DEG" in path for path in part.paths)
        assert part.x[:, 0][part.masks == 1].mean() > 2 * part.x[:, 0][part.masks == 0].mean()
    assert all(word in " ".join(notes) for word in ("left out 1 at", "1 pictures", ".HTM"))


def test_the_suffix_is_not_the_class_and_a_small_chip_is_padded(tmp_path):
    for name, target in (("a.015", "slicey"), ("b.015", "t72_tank"), ("c", "slicey")):
        save_chip(tmp_path / name, MAGNITUDE, target)
    data = datasets.read(tmp_path)
    assert data.train.y.tolist() == [0, 1, 0] and data.test is None
    assert data.train.x.shape == (3, 1, 96, 96)


@pytest.mark.parametrize("keep", [0, 40, 400])
def test_a_damaged_chip_in_a_folder_is_named(tmp_path, keep):
    save_chip(tmp_path / "HB00001.000", MAGNITUDE)
    path = save_chip(tmp_path / "HB00002.000", MAGNITUDE)
    path.write_bytes(path.read_bytes()[:keep])
    with refused(path, "cut short|empty"):
        datasets.read(tmp_path)


def test_mstar_pictures_of_mixed_sizes_are_cropped_and_never_scaled(tmp_path):
    small, large = noise(128, 128), noise(178, 177)
    for split, scene in (("TRAIN", "HB19377"), ("TEST", "hb14931")):
        save_picture(tmp_path / "x" / split / "BRDM_2" / f"{scene}.JPG", small)
        save_picture(tmp_path / "x" / split / "D7" / f"{scene}.005.jpeg", large)
    save_mask(tmp_path / "m" / "BRDM2" / "HB19377.001.csv", small % 3)
    save_mask(tmp_path / "m" / "elsewhere" / "HB19377.005.CSV", large % 3)
    data = datasets.read(tmp_path / "x", 32, masks=tmp_path / "m")
    expected = np.stack([small[16:112, 16:112], large[41:137, 40:136]])
    assert (data.train.x[:, 0] == expected).all() and (data.test.x == data.train.x).all()
    assert (data.train.masks == expected % 3).all() and data.test.masks is None
    assert (datasets.read(tmp_path / "x", crop=64).train.x[0, 0] == small[32:96, 32:96]).all()


@pytest.mark.parametrize(("named", "side"), [(2, 96), (1, 32)])
def test_the_files_of_a_folder_are_framed_alike(tmp_path, named, side):
    pixels = noise(128, 128)
    for number in range(3):
        save_picture(
            tmp_path / "a" / f"{'HB' if number < named else 'chip'}{number:05}.png", pixels
        )
    x = datasets.read(tmp_path, 32).train.x
    assert x.shape == (3, 1, side, side) and (x == x[0]).all()


def test_training_test_and_paired_frames_share_one_scale(tmp_path):
    ramp = np.tile(np.arange(0, 4096, 65, dtype=np.uint16), (8, 1))
    frames = {"x/train/a/1": ramp // 4, "x/test/a/2": ramp // 20, "pairs/train/a/1": ramp}
    for name, frame in frames.items():
        save_picture(tmp_path / f"{name}.png", frame)
    data = datasets.read(tmp_path / "x", speckled=tmp_path / "pairs")
    found = (data.train.x, data.test.x, data.train.speckled)
    for x, frame in zip(found, frames.values(), strict=True):
        np.testing.assert_array_equal(x[0, 0], np.rint(frame * (255 / 4095)))


def test_a_large_photograph_with_a_chips_name_is_scaled(tmp_path):
    save_picture(tmp_path / "shoes" / "HB12345.png", noise(300, 400, 3))
    assert datasets.read(tmp_path, 20).train.x.shape == (1, 3, 20, 20)


def test_a_real_folder_has_mixed_modes_depths_names_and_strays(tmp_path):
    grey, colour = noise(12, 12), noise(12, 12, 3)
    grey[0, 0] = 255
    save_picture(tmp_path / "train" / "Ölfrachter" / "船.PNG", grey)
    save_picture(tmp_path / "train" / "Ölfrachter" / "deep.png", grey.astype(np.uint16) * 257)
    save_picture(tmp_path / "train" / "Tanker I" / "1.Png", colour)
    save_picture(tmp_path / "test" / unicodedata.normalize("NFD", "Ölfrachter") / "1.png", grey)
    for stray in (".DS_Store", "Thumbs.db", "notes.txt", "._1.png"):
        (tmp_path / "train" / "Tanker I" / stray).write_text("stray")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "train" / "Tanker I" / "link").symlink_to(tmp_path / "pipe")
    data = datasets.read(tmp_path)
    assert data.classes == ["Tanker I", "Ölfrachter"]
    assert data.train.y.tolist() == [0, 1, 1] and data.test.y.tolist() == [1]
    assert (data.train.x[0] == colour.transpose(2, 0, 1)).all()
    assert (data.train.x[1:] == grey).all() and data.test.x.shape == (1, 3, 12, 12)

    with refused(save_picture(tmp_path / "train" / "Tanker I" / "2.png", noise(9, 9)), "9 × 9"):
        datasets.read(tmp_path)
    (broken := tmp_path / "train" / "Tanker I" / "3.png").write_bytes(b"no picture")
    with refused(broken, "not an image"):
        datasets.read(tmp_path, 12)


@pytest.fixture
def wakes(tmp_path):
    """SynthWakeSAR's layout, in which the classes use the same file names."""
    for number, name in enumerate(["Cargo I/1_1", "Cargo I/1_2", "High Speed Craft/1_1"]):
        save_picture(tmp_path / "free" / f"{name}.png", np.full((9, 9), number, np.uint8))
        save_picture(tmp_path / "noisy" / f"{name}.PNG", np.full((9, 9), 100 + number, np.uint8))
    return lambda: datasets.read(tmp_path / "free", 5, speckled=tmp_path / "noisy")


def test_pairs_are_matched_by_class_and_name(wakes, tmp_path):
    save_picture(tmp_path / "noisy" / "Cargo I" / "0_0.png", noise(9, 9))
    train = wakes().train
    assert train.x.shape == (3, 1, 5, 5) and (train.speckled == train.x + 100).all()


def test_a_missing_pair_is_not_taken_from_another_class(wakes, tmp_path):
    (tmp_path / "noisy" / "Cargo I" / "1_1.PNG").unlink()
    with refused(tmp_path / "free" / "Cargo I" / "1_1.png", "no paired image"):
        wakes()


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        (["T72/HB00001.016.csv"], "no mask for"),
        (["a/HB00001.015.csv", "b/HB00001.015.csv"], "could all be the mask"),
        (["T72/HB00001.015.csv"], "is 20 × 20, but its image"),
    ],
)
def test_a_mask_must_be_the_images_own(tmp_path, masks, message):
    path = save_picture(tmp_path / "x" / "T72" / "HB00001.015.png", noise(30, 30))
    for name in masks:
        save_mask(tmp_path / "m" / name, MASK)
    with refused(path, message):
        datasets.read(tmp_path / "x", masks=tmp_path / "m")


def test_one_mask_does_not_serve_two_images(tmp_path):
    for name in ("a", "b"):
        save_picture(tmp_path / "x" / name / "1.png", noise(20, 20))
    with refused(save_mask(tmp_path / "m" / "1.csv", MASK), "could be the mask of"):
        datasets.read(tmp_path / "x", masks=tmp_path / "m")


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n",
        lambda text: text.replace(",", ";").replace("\n", ";\n"),
        lambda text: text.replace(",", "\t"),
        lambda text: re.sub(r"\d", r'"\g<0>.0"', text),
    ],
)
def test_a_mask_reads_the_same_from_a_spreadsheet(tmp_path, change):
    path = save_mask(tmp_path / "m.csv", MASK)
    path.write_bytes(change(path.read_text()).encode())
    assert (datasets.read_mask(path) == MASK).all()


def test_a_mask_may_be_a_picture(tmp_path):
    assert (datasets.read_mask(save_picture(tmp_path / "m.png", MASK)) == MASK).all()
    white = save_picture(tmp_path / "w.png", (MASK == 1).astype(np.uint8) * 255)
    assert (datasets.read_mask(white) == (MASK == 1)).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "empty"),
        (b"0,1\n0\n", "plain grid"),
        (b"#REF!,1\n0,1\n", "#REF!"),
        (b"a,b\n0,1\n", "plain grid"),
        (b"0,,1\n0,,1\n", "plain grid"),
        (b"0,1\n0,7\n", "row 2, column 2 holds 7"),
        (b"\xff\xfe0\0", "utf-8"),
    ],
)
def test_a_bad_mask_is_named(tmp_path, text, message):
    (path := tmp_path / "m.csv").write_bytes(text)
    with refused(path, message):
        datasets.read_mask(path)


@pytest.fixture
def vision():
    return pytest.importorskip("torchvision.datasets")


def test_mnist_reads_as_torchvision_reads_it(vision, tmp_path):
    save_idx(tmp_path / "MNIST" / "raw")
    data = datasets.read_torchvision("mnist", tmp_path)
    for part, train in ((data.train, True), (data.test, False)):
        theirs = vision.MNIST(tmp_path, train)
        assert (part.x[:, 0] == theirs.data.numpy()).all()
        assert part.y.tolist() == theirs.targets.tolist()
    assert data.classes == list("0123456789")
    assert all(len(datasets.read(tmp_path / at).train) == 30 for at in ("", "MNIST", "MNIST/raw"))
    with pytest.raises(FileNotFoundError, match="does not hold fashion-mnist"):
        datasets.read_torchvision("fashion-mnist", tmp_path)
    save_idx(tmp_path / "FashionMNIST" / "raw")
    with refused(tmp_path, "several data sets"):
        datasets.read(tmp_path)


@pytest.mark.parametrize("packed", [False, True])
def test_idx_files_are_read_where_they_lie_and_damage_is_named(vision, tmp_path, packed):
    x, _ = save_idx(folder := tmp_path / "fashion-mnist", packed=packed)
    data = datasets.read(folder)
    assert (data.train.x[:, 0] == x).all() and data.classes[9] == "Ankle boot"
    assert len(list(folder.iterdir())) == 4
    path = next(folder.glob("train-images*"))
    path.write_bytes(path.read_bytes()[:-30])
    with refused(path, "cut short"):
        datasets.read(folder)


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


@pytest.mark.parametrize(("name", "key"), [("cifar10", "labels"), ("cifar100", "fine_labels")])
def test_cifar_is_unpickled_only_under_its_checksum(vision, tmp_path, monkeypatch, name, key):
    loader, x = getattr(vision, name.upper()), noise(4, 3, 32, 32)
    (folder := tmp_path / loader.base_folder).mkdir()
    files = {"train_list": loader.train_list[0][0], "test_list": loader.test_list[0][0]}
    for file in files.values():
        (folder / file).write_bytes(pickle.dumps({"data": x.reshape(4, -1), key: [1, 0, 1, 1]}))
    (meta := folder / loader.meta["filename"]).write_bytes(pickle.dumps({loader.meta["key"]: "ab"}))
    with monkeypatch.context() as patch, refused(folder / files["train_list"], "wrong checksum"):
        patch.setattr(pickle, "load", None)
        datasets.read(folder)

    for attribute, file in files.items():
        monkeypatch.setattr(loader, attribute, [[file, md5(folder / file)]])
    monkeypatch.setitem(loader.meta, "md5", md5(meta))
    data = datasets.read_torchvision(name, tmp_path)
    assert (data.train.x == x).all() and data.test.y.tolist() == [1, 0, 1, 1]
    assert data.classes == ["a", "b"]


def test_svhn_calls_its_tenth_class_zero(vision, tmp_path, monkeypatch):
    io, x = pytest.importorskip("scipy.io"), noise(3, 3, 32, 32)
    for split in ("train", "test"):
        path = tmp_path / f"{split}_32x32.mat"
        io.savemat(path, {"X": x.transpose(2, 3, 1, 0), "y": [[1], [10], [9]]})
        monkeypatch.setitem(vision.SVHN.split_list, split, ["", path.name, md5(path)])
    data = datasets.read_torchvision("svhn", tmp_path)
    assert (data.train.x == x).all() and data.train.y.tolist() == [1, 0, 9]
    path.unlink()
    with refused(path, "is missing"):
        datasets.read(tmp_path)


def test_caltech101_has_torchvisions_classes(vision, tmp_path):
    for name, shape in (("BACKGROUND_Google", (9, 9)), ("Faces", (20, 30, 3)), ("ant", (17, 8))):
        folder = tmp_path / "caltech101" / "101_ObjectCategories" / name
        save_picture(folder / "image_0001.jpg", noise(*shape))
    data, theirs = (
        datasets.read_torchvision("caltech101", tmp_path, 16),
        vision.Caltech101(tmp_path),
    )
    assert data.classes == theirs.categories and data.train.y.tolist() == theirs.y
    assert data.train.x.shape == (2, 3, 16, 16) and data.test is None


def test_a_download_is_made_only_when_asked_for(vision, tmp_path, monkeypatch):
    def offline(self):
        raise RuntimeError("no route")

    monkeypatch.setattr(vision.MNIST, "download", offline)
    with pytest.raises(FileNotFoundError, match="download=True"):
        datasets.read_torchvision("mnist", tmp_path)
    with pytest.raises(OSError, match=r"cannot download mnist .*no route"):
        datasets.read_torchvision("mnist", tmp_path, download=True)
    monkeypatch.setattr(vision.MNIST, "download", lambda self: save_idx(tmp_path / "MNIST" / "raw"))
    assert len(datasets.read_torchvision("mnist", tmp_path, download=True).train) == 30
    with pytest.raises(ValueError, match="name must be one of mnist"):
        datasets.read_torchvision("imagenet", tmp_path)

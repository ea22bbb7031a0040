"""Folders of images as cameras, scanners and archive tools leave them."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
from data.tiny_model import save_tiny_model

from pycrust.data.embedding import Embedder
from pycrust.data.folders import folder_labels, list_images
from pycrust.data.loading import load
from pycrust.data.pictures import file_scales, open_picture
from pycrust.data.samples import Reading

Image = pytest.importorskip("PIL.Image")
GREY = np.random.default_rng(0).integers(0, 256, (20, 30), dtype=np.uint8)
RGB = np.dstack([GREY] * 3)


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    return Embedder(save_tiny_model(tmp_path_factory.mktemp("model") / "tiny"))


def put(folder, *names):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(seed).integers(0, 256, (9 + seed, 40, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / name, "PNG")


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("grey.png", GREY),
        ("rgba.png", np.dstack([RGB, np.full_like(GREY, 255)])),
        ("16.png", GREY.astype(np.uint16) * 257),
        ("12.tif", np.rint(GREY * (4095 / 255)).astype(np.uint16)),
        ("float.tif", GREY / np.float32(255)),
    ],
)
def test_every_depth_gives_the_same_pixels(tmp_path, name, pixels):
    Image.fromarray(pixels).save(tmp_path / name)
    np.testing.assert_array_equal(open_picture(str(tmp_path / name), 64), RGB)


def test_transparency_is_white_and_rotation_is_undone(tmp_path):
    Image.new("RGBA", (4, 4)).save(tmp_path / "clear.png")
    assert (np.asarray(open_picture(str(tmp_path / "clear.png"), 64)) == 255).all()
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RGB)).save(tmp_path / "turned.png", exif=exif)
    np.testing.assert_array_equal(open_picture(str(tmp_path / "turned.png"), 64), RGB)


def exif_of(*tags):
    entries = b"".join(struct.pack("<HHI4s", *tag) for tag in tags)
    return b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_is_undone_as_pillow_would(tmp_path, suffix, orientation):
    from PIL import ImageOps

    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[0x0112] = orientation
    Image.fromarray(RGB).save(path, exif=exif)
    with Image.open(path) as file:
        np.testing.assert_array_equal(open_picture(str(path)), ImageOps.exif_transpose(file))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize(
    ("exif", "turns"),
    [
        (exif_of((274, 3, 1, b"\6"), (282, 2, 3, b"72")), -1),  # a resolution as text
        (exif_of((274, 3, 1, b"\6"), (34665, 2, 2, b"x")), -1),  # an offset as text
        (exif_of((274, 2, 2, b"6")), -1),
        (exif_of((274, 1, 1, b"\6")), -1),
        (exif_of((274, 2, 3, b"up")), 0),
        (exif_of((274, 3, 1, b"\6"))[:20], 0),
        (b"Exif\0\0nonsense", 0),
    ],
)
def test_faulty_exif_leaves_the_pixels_good(tmp_path, suffix, exif, turns):
    Image.fromarray(RGB).save(plain := tmp_path / f"plain.{suffix}")
    Image.fromarray(RGB).save(tagged := tmp_path / f"tagged.{suffix}", exif=exif)
    with Image.open(plain) as file:
        np.testing.assert_array_equal(open_picture(str(tagged)), np.rot90(np.asarray(file), turns))


RAMP = np.tile(np.linspace(0, 1, 30), (4, 1))


def with_pixel(frame, value):
    frame = frame.copy()
    frame[0, 0] = value
    return frame


@pytest.mark.parametrize(
    ("frames", "dtype", "black", "white"),
    [
        ([4095 * RAMP, 900 * RAMP, 40 * RAMP], "u2", 0, 4095),
        ([4095 * RAMP, with_pixel(900 * RAMP, 65535)], "u2", 0, 4095),
        ([0 * RAMP, with_pixel(0 * RAMP, 3000)], "u2", 0, 4095),
        ([1000 * RAMP - 1000, 400 * RAMP], "i4", -1000, 400),
        ([RAMP / 2, 3 * RAMP], "f4", 0, 3),
        ([290 + 5 * RAMP, with_pixel(300 + 10 * RAMP, np.nan)], "f4", 290, 310),
    ],
)
def test_deep_frames_share_one_scale(tmp_path, frames, dtype, black, white):
    frames, paths = np.array(frames).astype(dtype), [str(tmp_path / f"{i}.tif") for i in range(3)]
    for frame, path in zip(frames, paths, strict=False):
        Image.fromarray(frame).save(path)
    scales = file_scales(paths, Reading())  # a file that is missing does not stop it
    found = [np.asarray(open_picture(path, None, scales))[..., 0] for path in paths[: len(frames)]]
    expected = np.interp(np.nan_to_num(frames), (black, white), (0, 255))
    np.testing.assert_allclose(found, expected, atol=0.51)


def test_deep_frames_are_embedded_as_their_bytes_are(tmp_path, embedder):
    for folder, factor, dtype in (("8", 1, np.uint8), ("16", 257, np.uint16)):
        (tmp_path / folder).mkdir()
        for dimmed in (1, 20, 80):
            frame = (GREY // dimmed).astype(dtype) * factor
            Image.fromarray(frame).save(tmp_path / folder / f"{dimmed}.png")
    features = [load(tmp_path / folder, embedder=embedder).features for folder in ("8", "16")]
    np.testing.assert_array_equal(*features)


def test_listing_skips_hidden_files_and_link_loops(tmp_path):
    put(tmp_path, "b/deep/1.PNG", "a/2.JpG", "a/._2.jpg", ".cache/3.png", "__MACOSX/a/4.png")
    (tmp_path / "a/notes.txt").write_text("hello")
    (tmp_path / "b/loop").symlink_to(tmp_path)
    notes = []
    images = list_images(tmp_path, Reading(note=notes.append))
    assert images == [str(tmp_path / "a/2.JpG"), str(tmp_path / "b/deep/1.PNG")]
    assert folder_labels(tmp_path, images).tolist() == ["a", "b"]
    assert "'.txt'" in notes[0]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a/1.png", "loose.png"], "'loose.png'"),
        (["TRAIN/a/1.png", "TEST/a/2.png"], "splits"),
        (["1.heic"], "no images, only '.heic'"),
    ],
)
def test_unclear_folders_are_refused(tmp_path, names, message):
    put(tmp_path, *names)
    with pytest.raises(ValueError, match=message):
        load(tmp_path)


def test_damaged_images_are_named_and_the_rest_stay_aligned(tmp_path, embedder):
    names = [f"{'ab'[i // 6]}/{i:02}.png" for i in range(12)]
    put(tmp_path, *names)
    whole = load(tmp_path, embedder=embedder)
    (tmp_path / names[1]).write_bytes(b"")
    (tmp_path / names[9]).write_bytes((tmp_path / names[9]).read_bytes()[:200])
    notes = []
    samples = load(tmp_path, reading=Reading(note=notes.append), embedder=embedder)
    assert all(any(names[i] in note for note in notes) for i in (1, 9))
    assert samples.names == np.delete(whole.names, [1, 9]).tolist()
    assert samples.extras["labels"].tolist() == ["a"] * 5 + ["b"] * 5
    np.testing.assert_allclose(samples.features, np.delete(whole.features, [1, 9], 0), atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "size"),
    [
        ({"crop_pct": 0.75, "interpolation": "bicubic"}, None),
        ({"crop_pct": 0.75, "interpolation": "bilinear"}, 48),
        ({"crop_pct": 1.0, "interpolation": "nearest", "crop_mode": "squash"}, None),
        ({"crop_pct": 0.9, "input_size": [3, 32, 64]}, None),
    ],
)
def test_features_are_those_of_timm_itself(tmp_path, changes, size):
    folder = save_tiny_model(tmp_path / ".model")
    import timm
    import torch

    saved = json.loads(Path(folder, "config.json").read_text())
    saved["pretrained_cfg"] |= changes
    Path(folder, "config.json").write_text(json.dumps(saved))
    picture = Image.fromarray(np.random.default_rng(1).integers(0, 256, (70, 51, 3), np.uint8))
    picture.save(tmp_path / "1.png")
    model = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
    config = timm.data.resolve_model_data_config(model, {"img_size": size})
    assert changes.items() <= (config | {"input_size": list(config["input_size"])}).items()
    with torch.no_grad():
        expected = model(timm.data.create_transform(**config)(picture)[None])
    embedder = Embedder(folder, size)
    for images in ([str(tmp_path / "1.png")], np.asarray(picture)[None]):
        found = embedder.embed(images, Reading())[0]
        np.testing.assert_allclose(found, expected / expected.norm(), atol=1e-5)


def test_a_long_strip_is_not_enlarged_whole(tmp_path, embedder):
    Image.new("RGB", (6_000_000, 1), "red").save(tmp_path / "strip.png")
    Image.new("RGB", (9, 9), "red").save(tmp_path / "square.png")
    np.testing.assert_allclose(*load(tmp_path, embedder=embedder).features, atol=1e-6)


@pytest.mark.parametrize("suffix", [".png", ""])
def test_a_flat_folder_takes_labels_by_file_name(tmp_path, embedder, suffix):
    put(tmp_path / "images", "p.png", "q.png", "r.png")
    (tmp_path / "y.csv").write_text(f"file,breed\nr{suffix},z\np{suffix},x\nq{suffix},y\n")
    samples = load(tmp_path / "images", {"labels": str(tmp_path / "y.csv")}, embedder=embedder)
    assert samples.extras["labels"].tolist() == ["x", "y", "z"]


def test_an_unknown_model_is_refused(tmp_path):
    pytest.importorskip("timm")
    put(tmp_path, "1.png")
    with pytest.raises(ValueError, match="--model nonesuch"):
        load(tmp_path, embedder=Embedder("nonesuch"))


@pytest.mark.slow
def test_the_default_model_sees_past_size_and_format(tmp_path):
    photos = pytest.importorskip("sklearn.datasets").load_sample_images().images
    for name, photo in zip("ab", photos, strict=True):
        Image.fromarray(photo).save(tmp_path / f"{name}1.png")
        Image.fromarray(photo).reduce(2).save(tmp_path / f"{name}2.jpg")
    features = load(tmp_path).features
    similarity = features @ features.T
    assert min(similarity[0, 1], similarity[2, 3]) > 0.8 > similarity[:2, 2:].max()

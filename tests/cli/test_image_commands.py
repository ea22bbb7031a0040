"""Folders of images through the commands: what they print, and the pixels that they show."""

import base64
import io
import struct
import subprocess
import sys

import numpy as np
import pytest
from data.sar_files import save_picture, save_scene
from data.tiny_model import save_tiny_model

from pycrust.cli.thumbnails import thumbnails

Image = pytest.importorskip("PIL.Image")


def test_a_quiet_run_with_timm_prints_only_its_picks(tmp_path):
    folder, model = tmp_path / "photos", save_tiny_model(tmp_path / "tiny")
    folder.mkdir()
    tags = struct.pack("<HHI4sHHI4s", 274, 3, 1, b"\6", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0\2\0" + tags + bytes(4)
    for name, tags in (("mistyped", exif), ("cut", exif[:-9])):
        Image.new("RGB", (60, 40), (20 * len(name), 0, 0)).save(folder / f"{name}.jpg", exif=tags)
    line = [sys.executable, "-m", "pycrust", "select", folder, "-k2", "-q", "--model", model]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert (sorted(done.stdout.split()), done.stderr) == (sorted(map(str, folder.iterdir())), "")


@pytest.mark.parametrize("files", [True, False])
def test_thumbnails_show_a_dark_frame_as_dark(tmp_path, files):
    frames = np.array([4000, 1000, 200], np.uint16).repeat(64).reshape(3, 8, 8)
    paths = [str(save_picture(tmp_path / f"{i}.png", frame)) for i, frame in enumerate(frames)]
    uris = map(thumbnails(paths if files else frames[..., None]), range(3))
    shown = [Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))) for uri in uris]
    assert list(map(np.mean, shown)) == pytest.approx([249, 62, 12], abs=1)


def test_select_embeds_full_scenes_whole(run, tmp_path):
    for number, rows in enumerate([slice(0, 60), slice(0, 60), slice(240, 300)]):
        scene = np.zeros((300, 300), int)
        scene[rows] = 5000  # the centres are all alike
        save_scene(tmp_path / "clutter" / f"HB0615{number}", scene, 0 * scene)
    picks = run(f"select clutter -k 2 --model {save_tiny_model(tmp_path / 'tiny')}").stdout
    assert sorted(picks.split()) == ["clutter/HB06150", "clutter/HB06152"]

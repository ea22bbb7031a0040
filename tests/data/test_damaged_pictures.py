"""A mutated picture, chip or mask is read, or refused with a ValueError."""

import numpy as np
import pytest
from data.sar_files import save_chip, save_mask
from hypothesis import given
from hypothesis import strategies as st

from pycrust.data.datasets import read_mask
from pycrust.data.pictures import open_picture

Image = pytest.importorskip("PIL.Image")
PIXELS = np.random.default_rng(0).integers(0, 255, (8, 8, 3), np.uint8)
PIECES = st.sampled_from([b"\0", b"\xff\xff", b"9" * 9, b"-", b"\n"]) | st.binary(max_size=2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "bmp", "gif", "ppm", "webp", "015", "csv"])
def test_a_mutated_file_is_read_or_refused(tmp_path, suffix):
    path = tmp_path / f"HB03787.{suffix}"
    if suffix == "015":
        save_chip(path, PIXELS[..., 0])
    elif suffix == "csv":
        save_mask(path, PIXELS[..., 0] % 3)
    else:
        Image.fromarray(PIXELS).save(path)
    whole = path.read_bytes()

    @given(st.lists(st.tuples(st.integers(0, min(len(whole), 300)), PIECES), max_size=3))
    def check(changes):
        content = bytearray(whole)
        for at, piece in changes:
            content[at : at + len(piece)] = piece
        path.write_bytes(content)
        try:
            result = read_mask(path) if suffix == "csv" else np.asarray(open_picture(str(path)))
        except ValueError as error:
            assert changes and str(error)
        else:
            assert result.dtype == np.uint8

    check()

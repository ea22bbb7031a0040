import numpy as np
import pytest

pytest.importorskip("torch")
ndimage = pytest.importorskip("scipy.ndimage")
from pycrust.continual.methods import marks  # noqa: E402


def reference(cells, nearest):
    levels = cells.mean(1)
    grey = ((levels - levels.min()) * (255 / np.ptp(levels))).astype(np.int64)

    def median(images):
        return np.quantile(images, 0.5, (1, 2), method="higher", keepdims=True)

    signed, shared = grey - median(grey), 0
    for side in (signed.clip(0), (-signed).clip(0)):
        reach = ndimage.maximum_filter(side, (1, 3, 3), mode="constant")
        shared = shared + (side > 0) * np.sort(reach[nearest], 1)[:, 1]
    excess = (abs(signed) - shared).clip(0) / (shared + 6 * median(abs(signed)).clip(4))
    return np.sort(excess.reshape(len(cells), -1))[:, -8:].mean(1)


@pytest.mark.parametrize("shape", [(1, 32, 32), (3, 17, 30), (1, 21, 17)])
def test_strengths_equal_their_plain_definition(shape):
    random = np.random.default_rng(0)
    cells = random.standard_t(3, (30, *shape)).clip(-9, 9).astype(np.float32)
    nearest, rows = random.integers(30, size=(30, 5)), np.array([29, 0, 7])
    found = marks.strengths(cells, nearest, rows)
    np.testing.assert_allclose(found, reference(cells, nearest)[rows], 1e-6)
    assert not len(marks.strengths(cells, nearest, rows[:0]))

"""Labels in a second table reach the right samples, or the command says why they cannot."""

import numpy as np
import pytest

from pycrust.data.loading import load
from pycrust.data.samples import Reading

N = 40
X = np.random.default_rng(0).random((N, 2)).round(3)
Y = np.arange(N) % 3
SHUFFLED = np.random.default_rng(1).permutation(N)


@pytest.fixture
def joined(tmp_path):
    def joined(second, heading="id", name="{}", **options):
        rows = [f"{name.format(7 * i + 100)},{a},{b}" for i, (a, b) in enumerate(X)]
        (tmp_path / "x.csv").write_text("\n".join([f"{heading},a,b", *rows]))
        (tmp_path / "y.csv").write_text("\n".join(second), encoding="utf-8")
        reading = Reading(note=joined.notes.append, **options)
        samples = load(tmp_path / "x.csv", {"labels": str(tmp_path / "y.csv")}, reading=reading)
        return samples.extras["labels"].tolist()

    joined.notes = []
    return joined


def shuffled(heading="id", name="{}"):
    return [f"{heading},label", *(f"{name.format(7 * i + 100)},{Y[i]}" for i in SHUFFLED)]


@pytest.mark.parametrize(
    ("second", "first"),
    [
        (shuffled(name="{}.0"), {}),
        (shuffled(), {"name": "00{}"}),
        (shuffled(name="s{}"), {"name": "S{}"}),
        (shuffled("patient"), {}),
        (shuffled("patient", "P{}"), {"heading": "patient", "name": "P{}"}),
        (shuffled("patient"), {"heading": "patient", "ignore": "patient"}),
        (shuffled(), {"columns": "a,b"}),
    ],
)
def test_shuffled_rows_are_joined_however_the_ids_are_spelled(joined, second, first):
    assert joined(second, **first) == Y.tolist()


def test_an_id_that_stands_twice_is_refused(joined):
    with pytest.raises(ValueError, match="several rows for '100'"):
        joined([line.replace("107,", "100,") for line in shuffled()])


def test_a_match_by_order_is_told(joined):
    assert joined(shuffled(name="other{}")) == Y[SHUFFLED].tolist()
    assert "by their order" in joined.notes[-1]


@pytest.mark.parametrize("slip", ["#DIV/0!", "about 1", "inf"])
def test_a_slip_among_class_numbers_is_no_class(joined, slip):
    second = ["label", *map(str, Y[:-1]), slip]
    with pytest.raises(ValueError, match=f"line 41.*{slip}.*--label-spelling keep"):
        joined(second)
    assert joined(second, label_spelling="keep")[-1] == slip


def test_labels_keep_their_characters(joined):
    assert set(joined(["label", *["5 m²", "20 ℃"] * 20])) == {"5 m²", "20 ℃"}


def test_labels_that_all_differ_are_refused(joined, tmp_path):
    with pytest.raises(ValueError, match=r"'0\.jpg 0' and the other labels all differ"):
        joined([f"{i}.jpg {y}" for i, y in enumerate(Y)])
    np.save(tmp_path / "y.npy", X[:, 0] + np.arange(N))
    with pytest.raises(ValueError, match=r"y\.npy look like a regression target"):
        load(tmp_path / "x.csv", {"labels": str(tmp_path / "y.npy")})


@pytest.mark.parametrize("gap", ["", "\n", ",\n", "# checked\n"])
def test_long_tables_are_joined(tmp_path, gap):
    ids = np.random.default_rng(2).permutation(20_000)
    (tmp_path / "x.csv").write_text("id,a\n" + "".join(f"s{i},0.5\n" for i in range(len(ids))))
    rows = [f"s{i},{i % 7}\n" for i in ids]
    (tmp_path / "y.csv").write_text("".join(["id,label\n", *rows[:5000], gap, *rows[5000:]]))
    samples = load(tmp_path / "x.csv", {"labels": str(tmp_path / "y.csv")})
    np.testing.assert_array_equal(samples.extras["labels"], np.arange(len(ids)) % 7)

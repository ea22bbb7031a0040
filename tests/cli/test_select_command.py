"""`pycrust select` gives the library's picks, in every form that it can write."""

import csv
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import pycrust


def picks(result):
    return [int(line) for line in result.stdout.splitlines()]


def test_the_picks_are_those_of_the_textbook_greedy(run, blobs):
    x = blobs[0].astype(np.float64)
    distances = np.linalg.norm(x[:, None] - x, axis=2)
    nearest, expected = np.full(len(x), np.inf), []
    for _ in range(5):
        expected.append(int(np.minimum(distances, nearest).sum(axis=1).argmin()))
        nearest = np.minimum(nearest, distances[expected[-1]])
    result = run("select x.npy -k 5")
    assert picks(result) == expected
    assert "Picked 5 of 180 samples with 64 features" in result.stderr
    assert run("select x.npy -k 5 -q").stderr == ""
    np.savetxt("d.csv", distances, delimiter=",")
    assert picks(run("select d.csv -k 5 --metric precomputed")) == expected


@pytest.mark.parametrize(
    "source",
    ["x.npy -l y.npy", "a.npz -l y", "a.safetensors -l a.npz:y", "t.csv -l last", "t.tsv -l Y"],
)
def test_every_format_gives_the_same_picks(run, blobs, source):
    x, y, _ = blobs
    np.savez("a.npz", x=x, y=y)
    save_file({"x": x}, "a.safetensors")
    np.savetxt("t.csv", np.c_[x, y], delimiter=",")
    header = "\t".join(["id", "y", *(f"f{i}" for i in range(64))])
    np.savetxt("t.tsv", np.c_[range(180), y, x], delimiter="\t", header=header, comments="")
    expected = pycrust.select(x, 12, labels=y).indices.tolist()
    assert picks(run(f"select {source} -k 12")) == expected


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--method central", {"method": "central"}),
        ("--method Random --seed 5", {"method": "random", "seed": 5}),
        ("--method medoids --metric cosine", {"method": "medoids", "metric": "cosine"}),
        ("--method medoids --no-by-class", {"method": "medoids", "by_class": False}),
        ("--solver approximate --threads 1", {"solver": "approximate"}),
        ("--refine --memory-limit 64MB", {"refine": True}),
        ("--keep 1,2,3", {"keep": [1, 2, 3]}),
        ("--weights w.npy", {"sample_weight": np.arange(180.0) ** 2}),
        ("--embedding e.npy", {"embedding": np.random.default_rng(0).random((180, 4))}),
    ],
)
def test_options_reach_the_library(run, blobs, flags, options):
    x, y, _ = blobs
    np.save("w.npy", options.get("sample_weight", 0))
    np.save("e.npy", options.get("embedding", 0))
    expected = pycrust.select(x, 12, labels=y, **options).indices.tolist()
    assert picks(run(f"select x.npy -l y.npy -k 12 {flags}")) == expected


@pytest.mark.parametrize(
    ("k", "counts"),
    [
        ("9", [3, 3, 3]),
        ("0.05", [3, 3, 3]),
        ("10%", [6, 6, 6]),
        ("1.0", [60, 60, 60]),
        ("4/class", [4, 4, 4]),
        ("0=2,2=5", [2, 0, 5]),
    ],
)
def test_budgets(run, blobs, k, counts):
    chosen = picks(run(f"select x.npy -l y.npy -k {k}"))
    assert np.bincount(blobs[1][chosen], minlength=3).tolist() == counts


def test_wrong_labels_are_not_picked_by_default(run, blobs):
    _, y, truth = blobs
    chosen = picks(run("select x.npy -l y.npy -k 30"))
    assert (y[chosen] == truth[chosen]).all()


def test_outputs_hold_the_weights_and_feed_keep(run, blobs):
    expected = pycrust.select(blobs[0], 6)
    for name in ("p.csv", "p.tsv", "p.npz", "p.npy", "p.json"):
        assert run(f"select x.npy -k 6 -o {name}").stdout == ""
    table = np.c_[expected.indices, expected.weights]
    np.testing.assert_array_equal(np.loadtxt("p.csv", delimiter=",", skiprows=1), table)
    np.testing.assert_array_equal(np.loadtxt("p.tsv", skiprows=1), table)
    for saved in (np.load("p.npz"), json.loads(Path("p.json").read_text())):
        np.testing.assert_array_equal(np.c_[saved["indices"], saved["weights"]], table)
        assert (saved["format_version"], saved["method"]) == (1, "medoids")
    following = pycrust.select(blobs[0], 3, keep=expected.indices).indices.tolist()
    for name in ("p.csv", "p.tsv", "p.npz", "p.npy", "p.json"):
        assert picks(run(f"select x.npy -k 3 --keep {name}")) == following


def test_text_stays_text_in_a_spreadsheet(run):
    Path("t.csv").write_text('id,a,label\n@SUM(1),0.5,"=1+1"\n-2+3,1.5,"a,""b"\n')
    run("select t.csv -l label -k 2 -o p.csv")
    with open("p.csv") as file:
        rows = {(row["id"], row["label"]) for row in csv.DictReader(file)}
    assert rows == {("'@SUM(1)", "'=1+1"), ("'-2+3", 'a,"b')}


def test_inputs_and_earlier_results_survive(run, blobs):
    Path("link.npy").symlink_to("x.npy")
    Path("old.csv").write_text("index\n1\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for flags in ("-o x.npy", "-o link.npy", "-l y.npy -o ./y.npy", "--keep old.csv -o old.csv"):
        assert "never overwritten" in run(f"select x.npy -k 3 {flags}", status=1).stderr
    run("select x.npy -k 999 -o old.csv", status=1)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("x.npy", 2, "-k"),
        ("none.npy -k 3", 2, "none.npy"),
        ("x.npy -k 1.5", 2, "share up to 1"),
        ("x.npy -k 1,000", 2, "'1,000'"),
        ("x.npy -k 3 --method best", 2, "medoids"),
        ("x.npy -k 3 --ignore a", 2, "does not apply"),
        ("x.npy -k 181", 1, "180"),
        ("x.npy -k 3/class", 1, "--labels"),
        ("x.npy -l y.npy -k cat=3", 1, "'cat'"),
        ("x.npy -l z.npy -k 3", 1, "no file z.npy"),
        ("x.npy -k 3 --memory-limit lots", 1, "--memory-limit must be"),
        ("x.npy -k 3 --solver exact --memory-limit 1kB", 1, "--solver approximate"),
        ("x.npy -k 3 -o none/p.csv", 1, "no folder none"),
        ("nan.npy -k 1", 1, "row 2"),
    ],
)
def test_errors_are_one_line(run, blobs, line, status, words):
    np.save("nan.npy", [[0.0], [1], [np.nan]])
    (message,) = run(f"select {line}", status=status).stderr.splitlines()
    assert words in message


def test_a_file_larger_than_the_memory_limit(run):
    x = np.random.default_rng(0).random((100_000, 64), np.float32)
    np.save("big.npy", x)
    assert len(set(picks(run("select big.npy -k 50 --memory-limit 24MB")))) == 50


def test_a_folder_gives_paths(run, photos):
    paths = run(f"select {photos} -k 2/class").stdout.splitlines()
    assert all(Path(path).is_file() for path in paths)
    assert Counter(Path(path).parent.name for path in paths) == {
        "red": 2,
        "green": 2,
        "blue sky": 2,
    }
    Path("first.txt").write_text("\n".join(paths))
    more = run(f"select {photos} -k 6 --keep first.txt --no-labels -0").stdout.split("\0")[:-1]
    assert len({*paths, *more}) == 12


@pytest.mark.parametrize("gaps", [False, True])
def test_picks_can_be_found_in_the_table(run, blobs, gaps):
    rows = [
        f"{a:.4f},{b:.4f}" + "\n" * (gaps and i % 7 == 0)
        for i, (a, b) in enumerate(blobs[0][:, :2])
    ]
    Path("t.csv").write_text("\n".join(["A title", "", "a,b", *rows]))
    notes = run("select t.csv -k 9 -o p.json").stderr
    assert "Index 0 is line 4 of t.csv" in notes
    assert ("pass over 26 later lines" in notes) == gaps
    saved, lines = json.loads(Path("p.json").read_text()), Path("t.csv").read_text().split("\n")
    numbers = saved["lines"] if gaps else np.add(saved["indices"], 4)
    assert [lines[n - 1] for n in numbers] == [rows[i].strip() for i in saved["indices"]]


@pytest.mark.parametrize("name", ["p.csv", "p.json", "p.npz"])
def test_kept_images_are_known_again_after_the_folder_has_grown(run, photos, name):
    Path("photos").rename("@photos")  # which a table escapes
    run(f"select @{photos} -k 88 -o p.json")
    picked = json.loads(Path("p.json").read_text())["paths"]
    run(f"select @{photos} -k 88 -o {name}")
    Path("@photos/blue sky/0 new.png").write_bytes(Path(picked[0]).read_bytes())
    rest = run(f"select @{photos} -k 3 --keep {name}").stdout.splitlines()
    assert {*picked, *rest} == set(map(str, Path("@photos").rglob("*.png")))


def test_the_summary_counts_the_doubtful(run, blobs):
    assert "Set aside 18 samples as doubtful." in run("select x.npy -l y.npy -k 9").stderr
    assert "doubtful" not in run("select x.npy -k 9").stderr

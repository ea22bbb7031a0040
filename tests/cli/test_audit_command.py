"""`pycrust audit` finds planted errors, and its report is whole, bounded and inert."""

import base64
import csv
import io
import json
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from pycrust.cli import report
from pycrust.cli.findings import Findings
from pycrust.cli.thumbnails import thumbnail
from pycrust.data.samples import Samples

WRONG = set(range(0, 180, 10))


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)
        self.images = [attributes["src"] for tag, attributes in self.tags if tag == "img"]

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def decoded(uri):
    image = pytest.importorskip("PIL.Image")
    return np.asarray(image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))))


def listed(result):
    return list(csv.DictReader(io.StringIO(result.stdout)))


def test_planted_errors_come_first_with_their_true_labels(run, blobs):
    _, y, truth = blobs
    result = run("audit x.npy -l y.npy --report r.html")
    rows = listed(result)
    assert {int(row["index"]) for row in rows} == WRONG
    for row in rows:
        index = int(row["index"])
        assert (int(row["given"]), int(row["likely"])) == (y[index], truth[index])
    assert "18 of 180 samples are suspect" in result.stderr
    assert len(Page(Path("r.html").read_text("utf-8")).images) == 18
    assert listed(run("audit x.npy -l y.npy --top 3")) == rows[:3]


def test_json_holds_the_noise_rates(run, blobs):
    run("audit x.npy -l y.npy -o a.json")
    saved = json.loads(Path("a.json").read_text())
    assert set(saved["indices"]) == WRONG
    assert saved["trust"] == sorted(saved["trust"])
    assert saved["noise_rates"] == pytest.approx({"0": 0.1, "1": 0.1, "2": 0.1}, abs=0.04)


def test_clean_labels_give_an_empty_list(run, blobs):
    np.save("y.npy", blobs[2])
    assert listed(run("audit x.npy -l y.npy --report r.html")) == []
    assert "No label stands out" in Path("r.html").read_text("utf-8")


def test_labels_are_needed_and_outputs_are_distinct(run, blobs):
    assert "--labels" in run("audit x.npy", status=1).stderr
    assert "two outputs" in run("audit x.npy -l y.npy -o a --report a", status=1).stderr
    assert "never overwritten" in run("audit x.npy -l y.npy --report y.npy", status=1).stderr


def test_users_text_stays_text(run, blobs):
    x, y, _ = blobs
    names = ["<script>alert(1)</script>", '=cmd|"x"', "a\x1b[2J&amp;"]
    with open("<b>.csv", "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "label", *(f"f{i}" for i in range(64))])
        writer.writerows([f"<img src={i}>", names[y[i]], *x[i]] for i in range(180))
    result = run("audit <b>.csv --report r.html")
    page = Page(Path("r.html").read_text("utf-8"))
    assert not {"script", "img"} & {tag for tag, _ in page.tags}
    assert all(text in page.text for text in (names[0], "<img src=10>", "<b>.csv", "&amp;"))
    assert "'" + names[1] in {row["given"] for row in listed(result)}
    assert "\x1b" not in result.output


def test_a_folder_gives_paths_and_thumbnails(run, photos):
    rows = listed(run(f"audit {photos} --report r.html"))
    assert {int(Path(row["path"]).stem) for row in rows} == set(range(0, 90, 10))
    for row, uri in zip(rows, Page(Path("r.html").read_text("utf-8")).images, strict=True):
        assert ("red", "green", "blue sky")[decoded(uri).mean((0, 1)).argmax()] == row["likely"]


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_array_thumbnails_keep_their_pixels(channels):
    pixels = np.random.default_rng(0).integers(0, 256, (9, 13, channels), dtype=np.uint8)
    np.testing.assert_array_equal(np.atleast_3d(decoded(thumbnail(pixels))), pixels)
    large = np.kron(pixels[:8, :8], np.ones((24, 24, 1), np.uint8))
    np.testing.assert_array_equal(np.atleast_3d(decoded(thumbnail(large))), large[::2, ::2])


def test_the_report_stays_small_on_a_large_input():
    n, classes = 200_000, 5000
    noise = np.random.default_rng(0).integers(0, 256, (96, 96, 3), dtype=np.uint8)
    labels = np.arange(n) % classes
    samples = Samples(np.empty((n, 0)), pictures=np.broadcast_to(noise, (n, 96, 96, 3)))
    samples.extras["labels"] = labels
    audit = SimpleNamespace(
        trust=np.zeros(n),
        suspects=np.arange(n // 2),
        likely=labels[::-1],
        noise_rates=dict.fromkeys(range(classes), 0.5),
        duplicates=[],
        outliers=[],
    )
    page = report.render(Findings("large", samples, audit))
    assert len(page) < 4_500_000
    assert "of 100,000" in page


def test_a_vote_without_merit_says_so_in_the_terminal_and_the_report(run):
    random = np.random.default_rng(0)
    np.save("x.npy", random.random((300, 8)))
    np.save("y.npy", random.integers(0, 3, 300))
    (line,) = run("audit x.npy -l y.npy -q --report r.html").stderr.splitlines()
    assert line.startswith("Warning: the data predicts the labels")
    assert line in Path("r.html").read_text(encoding="utf-8")


def test_near_copies_and_outliers_are_counted_everywhere(run, blobs):
    x, y, _ = blobs
    np.save("x.npy", np.r_[x, x[[1, 1, 2]] + 1e-4, 3 * np.random.default_rng(1).random((1, 64))])
    np.save("y.npy", np.r_[y, y[[1, 1, 2]], 0])
    result = run("audit x.npy -l y.npy -o a.json --report r.html")
    assert "Found 2 groups of near copies and 1 outlier," in result.stderr
    saved = json.loads(Path("a.json").read_text())
    assert (saved["duplicate_groups"], saved["duplicates"]) == (2, [[1, 180, 181], [2, 182]])
    assert (saved["outlier_count"], saved["outliers"]) == (1, [183])
    assert "groups of near copies2outliers1" in Page(Path("r.html").read_text("utf-8")).text

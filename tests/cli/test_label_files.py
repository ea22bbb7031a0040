"""The commands read labels as the functions do."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes

import pycrust
from pycrust.experiments.datasets import read_data

X, TARGET = load_diabetes(return_X_y=True)
Y = np.arange(len(X)) % 4
SOURCES = ["t.csv --labels label", "x.npy --labels y.npy", "x.npy --labels t.csv:label"]


def write(labels):
    np.save("x.npy", X)
    np.save("y.npy", labels)
    pd.DataFrame(X).add_prefix("f").assign(label=list(labels)).to_csv("t.csv", index=False)


def picks(result):
    return list(map(int, result.stdout.split()))


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    ("labels", "message"),
    [(TARGET, "regression target"), (X[:, 2], "regression target"), (Y - 1, "-1 beside")],
)
def test_doubtful_numbers_need_the_users_word(run, source, labels, message):
    write(labels)
    for command in (f"select {source} -k 300 --method medoids", f"audit {source}"):
        error = run(command, status=1).stderr
        assert message in error and "--labels-are-classes" in error
    found = picks(run(f"select {source} -k 1/class --method medoids --labels-are-classes"))
    assert sorted(labels[found]) == np.unique(labels).tolist()
    run(f"audit {source} --labels-are-classes")


def test_the_line_of_the_first_minus_one_is_named(run):
    write(np.where(np.arange(len(Y)) == 7, -1, Y))
    assert "line 9" in run("audit t.csv", status=1).stderr


@pytest.mark.parametrize("join", [str, ";".join, " ".join, "|".join, ", ".join])
def test_tags_in_a_table(run, join):
    write(np.array([join(tags) for tags in (["cat"], ["dog"], ["cat", "dog"], ["cow"])])[Y])
    assert "tags" in run("select t.csv --labels label -k 4", status=1).stderr
    found = picks(run("select t.csv --labels label -k 1/class --labels-are-classes"))
    assert sorted(Y[found]) == [0, 1, 2, 3]


def test_names_of_several_words_are_no_tags(run):
    write(np.array(["tench, Tinca tinca", "hot dog", "dog", "(0, 10]"])[Y])
    assert sorted(Y[picks(run("select t.csv --labels label -k 1/class"))]) == [0, 1, 2, 3]


def test_one_hot_rows_gaps_and_tags_in_an_array(run):
    write(np.eye(4)[Y])
    expected = pycrust.select(X, 8, labels=Y).indices.tolist()
    assert picks(run("select x.npy --labels y.npy -k 8")) == expected
    for entry, message in [(0, "missing, but row 7"), (np.nan, "missing, but row 7"), (1, "tags")]:
        write(np.where(np.arange(len(Y))[:, None] == 7, entry, np.eye(4)[Y]))
        assert message in run("select x.npy --labels y.npy -k 8", status=1).stderr


def test_a_class_without_weight_gets_no_picks(run):
    write(Y)
    np.save("w.npy", Y > 0)
    for k in ("6", "2/class"):
        found = picks(run(f"select x.npy --labels y.npy --weights w.npy -k {k}"))
        assert Y[found].tolist() == [1, 1, 2, 2, 3, 3]


def test_an_experiments_file_is_read_in_the_same_way(run):
    np.savez("d.npz", x_train=X, y_train=np.eye(4)[Y], x_test=X[:4], y_test=Y[:4])
    np.testing.assert_array_equal(read_data(Path("d.npz"), 32).y_train, Y)
    gap = np.where(Y == 3, np.nan, Y)
    for labels, message in [(TARGET, "regression target"), (Y - 1, "-1 beside"), (gap, "missing")]:
        np.savez("d.npz", x=X, y=labels)
        assert message in run("active d.npz", status=1).stderr

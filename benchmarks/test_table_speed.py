"""Read tables, and join a table of labels, beside pandas.

pycrust has to find each layout for itself. pandas is told it, and is imported beforehand.
"""

import csv
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest

from pycrust.data.loading import load
from pycrust.data.samples import Reading

PETS = np.array(["cat", "dog", "guinea pig", "newt"])


def numbers(n, d):
    values = np.random.default_rng(0).normal(size=(n, d)).astype(np.float32)
    return pd.DataFrame(values).add_prefix("f")


def pixels(n, d):
    values = np.random.default_rng(0).integers(-255, 256, (n, d)).clip(0)
    return pd.DataFrame(values).add_prefix("pixel")


def records(n=100_000, d=10):
    table = numbers(n, d).round(3)
    table.insert(0, "id", np.char.add("s", np.arange(n).astype(str)))
    return table.assign(label=np.random.default_rng(1).choice(PETS, n))


def with_gaps():
    table = records()
    table.loc[::20, "f3"] = np.nan
    return table


# Each is a table, and how it is written.
TABLES = {
    "150 rows": (lambda: records(150, 4), {}),
    "3,000 rows": (lambda: records(3000), {}),
    "tall": (lambda: numbers(500_000, 3), {}),
    "embeddings": (lambda: numbers(3000, 768), {}),
    "all digits": (lambda: numbers(10_000, 100).astype(float), {}),
    "pixels": (lambda: pixels(10_000, 784), {}),
    "20,000 columns": (lambda: numbers(100, 20_000), {}),
    "ids and labels": (records, {}),
    "decimal commas": (records, {"sep": ";", "decimal": ","}),
    "blanks": (lambda: numbers(100_000, 10), {"sep": " "}),
    "quoted": (records, {"quoting": csv.QUOTE_ALL}),
    "line breaks in text": (lambda: records().assign(note='a "long"\nnote'), {}),
    "empty rows": (records, {"lineterminator": "\n\n"}),
    "gaps": (with_gaps, {}),
    "booleans": (lambda: records().assign(f0=lambda table: table.f0 > 0), {}),
    "gzip": (records, {"compression": "gzip"}),
}


@pytest.mark.parametrize("name", TABLES)
def test_table(race, tmp_path, name):
    make, form = TABLES[name]
    table, file = make(), tmp_path / ("t.csv.gz" if "compression" in form else "t.csv")
    table.to_csv(file, index=False, **form)
    sources = {"labels": "label"} if "label" in table else {}

    def peer():
        read = pd.read_csv(file, **{key: form[key] for key in form.keys() & {"sep", "decimal"}})
        features = read.select_dtypes(["number", "bool"])
        features = features.fillna(features.mean()) if name == "gaps" else features
        return features.to_numpy(np.float32), read["label"].to_numpy() if sources else None

    def ours():
        return load(file, sources, reading=Reading(fill_missing=name == "gaps"))

    (_, samples), (_, (x, y)) = race({"pycrust": ours, "pandas": peer}, rounds=2).values()
    np.testing.assert_allclose(samples.features, x, rtol=1e-6)
    assert np.array_equal(samples.extras.get("labels"), y)


@pytest.mark.parametrize("ids", ["numbers", "text", "none"])
def test_join(race, tmp_path, ids):
    table, first, second = records(200_000, 2), tmp_path / "x.csv", tmp_path / "y.csv"
    keys = [] if ids == "none" else ["id"]
    table = table.assign(id=np.arange(len(table))) if ids == "numbers" else table
    table[[*keys, "f0", "f1"]].to_csv(first, index=False)
    shuffled = table.sample(frac=1, random_state=0) if keys else table
    shuffled[[*keys, "label"]].to_csv(second, index=False)

    def peer():
        x, y = pd.read_csv(first), pd.read_csv(second)
        both = x.merge(y, on="id", how="left") if keys else x.join(y)
        return both[["f0", "f1"]].to_numpy(np.float32), both["label"].to_numpy()

    runners = {"pycrust": lambda: load(first, {"labels": str(second)}), "pandas": peer}
    (_, samples), (_, (_, y)) = race(runners, rounds=2).values()
    assert np.array_equal(samples.extras["labels"], y)


SCRIPT = "import sys, pandas; pandas.read_csv(sys.argv[1]).select_dtypes('number').to_numpy('f4')"


@pytest.mark.parametrize("name", ["3,000 rows", "embeddings", "ids and labels"])
def test_from_the_shell(race, tmp_path, name):
    """Both start Python and import what they need; pycrust also makes one random pick."""
    TABLES[name][0]().to_csv(file := tmp_path / "t.csv", index=False)
    commands = {
        "pycrust": ["-m", "pycrust", "select", file, "-k", "1", "--method", "random"],
        "pandas": ["-c", SCRIPT, file],
    }
    run = partial(subprocess.run, check=True, capture_output=True)
    race({who: partial(run, [sys.executable, *line]) for who, line in commands.items()}, rounds=2)

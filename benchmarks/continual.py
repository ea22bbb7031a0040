"""The tables of docs/continual-results.md. Runs that are already in --output are not repeated.

python benchmarks/continual.py --data DIR --output DIR [TABLE ...]
"""

import argparse
from pathlib import Path

import numpy as np
import realdata

from pycrust.cli import main

THREE = "-m robust,crust,random --seeds 3"
RIVALS = "-m robust,crust,random,der++,puridiver --seeds 3"
OTHERS = (
    "crust-medoids,naive,joint,joint-crust,der,der++,"
    "reservoir-dividemix,greedy-dividemix,rainbow-dividemix,puridiver"
)
TABLES = {
    "blurry": ("mstar", f"{THREE} --noise 0.4,0.2,0"),
    "scenarios": ("mstar", f"{THREE} --noise 0.4 --scenario one-class,disjoint"),
    "methods": ("mstar", f"-m {OTHERS} --noise 0.4 --seeds 3"),
    "cifar": ("cifar", f"{RIVALS} --labels worse_label"),
    "fashion": ("fashion", f"{RIVALS} --noise 0.4 --limit 5000"),
    "photos": ("photos", "-m robust,random --noise 0,0.4 --limit 2500 --seeds 3"),
    "longer": ("mstar", "-m crust --noise 0,0.4 --epochs 120"),
    "longer-disjoint": ("mstar", "-m crust --noise 0.4 --epochs 120 --scenario disjoint"),
    "memory": ("mstar", "-m robust,crust,random --noise 0.4 --memory 50,100,400,800"),
    "paper": ("mstar", "-m robust,crust --noise 0.4 --preset paper"),
}
FILES = {"mstar": "mstar.npz", "photos": "cifar10.npz"}


def source(name, data, scratch):
    """The .npz file of a data set, made in `scratch` where it has to be put together."""
    if name in FILES:
        return data / FILES[name]
    path = scratch / f"{name}.npz"
    if name == "fashion":
        np.savez(path, **realdata.fashion_mnist())
    else:
        features = realdata.shared(data, "cifar10_features")
        rows = {"x_train": features["h_train"], "x_test": features["h_test"]}
        np.savez(path, **realdata.shared(data, "cifar10") | rows)
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=", ".join(TABLES))
    given = parser.parse_args()
    given.output.mkdir(parents=True, exist_ok=True)
    for table in given.tables:
        name, options = TABLES[table]
        path = source(name, given.data, given.output)
        print(f"\n{table}: pycrust continual {path.name} {options}", flush=True)
        line = ["continual", str(path), *options.split(), "-o", str(given.output / table)]
        if status := main(line, standalone_mode=False):
            raise SystemExit(status)

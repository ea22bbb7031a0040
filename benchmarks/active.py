"""The tables of docs/active-results.md, each one a few calls of `pycrust active`.

    python benchmarks/active.py --data DIR -o results [TABLE ...]

Runs are kept in the output folder, so tables share them and an interrupted one resumes.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import realdata

from pycrust.cli.active import command
from pycrust.experiments.networks import MOBILENET

EPS = {"fashion": "0.1", "mnist": "0.3", "cifar10": "8/255"}
SHORT = "--recipe roal --epochs 5"
ENTROPY = "--strategy entropy"
PAPER = "--recipe roal --eps 8/255"
PRETRAINED = f"--model {MOBILENET} --image-size 64 --rounds 2 --queries 1000"
TABLES = {
    "robust": [
        ("fashion", f"{ENTROPY} --seed 2 --seeds 2"),
        *((name, ENTROPY) for name in ("mnist", "cifar10")),
    ],
    "roal": [("mnist", "--recipe roal")],
    "pretrained": [("cifar10", f"{PRETRAINED} --recipe roal,robust")],
    "paper": [("mnist", PAPER), ("fashion", PAPER), ("cifar10", f"{PAPER} --matrix")],
    "baselines": [
        ("fashion", f"{SHORT} --seeds 3 --strategy entropy,dre,mcp,random"),
        ("fashion", f"{SHORT} --seeds 3 --strength 0"),
    ],
    "acquisition": [
        ("fashion", f"{SHORT} --strategy margin,expected_error,cluster,representative,entropy")
    ],
    "initial": [("fashion", f"{SHORT} --initial 100,400,1000")],
    "strength": [("fashion", f"{SHORT} --strength 50,5000")],
    "matrix": [("fashion", f"{SHORT} --matrix")],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--data", type=Path, required=True, help="has mnist.npz and cifar10.npz")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("-j", "--jobs", help="processes; one a core by default")
    options = parser.parse_args()
    shared = ["-j", options.jobs] if options.jobs else []
    with tempfile.TemporaryDirectory() as scratch:
        fashion = Path(scratch, "fashion.npz")
        np.savez(fashion, **realdata.fashion_mnist())
        for table in options.tables or TABLES:
            for name, more in TABLES[table]:
                line = more if "--eps" in more else f"--eps {EPS[name]} {more}"
                print(f"\n{name}: {line}", flush=True)
                source = fashion if name == "fashion" else options.data / f"{name}.npz"
                words = [source, "-o", options.output / name, *shared]
                command.main([*map(str, words), *line.split()], standalone_mode=False)


if __name__ == "__main__":
    main()

"""Each default beside its strongest plain rival, on real data, as Markdown tables.

    python benchmarks/scoreboard.py --data DIR [PART ...]

With no part, it judges labels, which takes under ten minutes of one core. No method sees a clean
label, and a * marks the sets that pycrust's constants were chosen on.
"""

import argparse
import importlib
from pathlib import Path

PARTS = {
    "labels": "wrong_labels",
    "picks": "one_shot",
    "sampler": "payoff",
    "queries": "active_strategies",
    "attacks": "attack_strength",
    "ewc": "ewc_strength",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", choices=[*PARTS, "all"])
    parser.add_argument("--data", type=Path, required=True, help="folder of the .npz files")
    options = parser.parse_args()
    for part in PARTS if "all" in options.parts else options.parts or ["labels"]:
        print(f"\n## {part}", flush=True)
        importlib.import_module(PARTS[part]).rows(options.data)


if __name__ == "__main__":
    main()

"""Imports run one way."""

import ast
from pathlib import Path

import pytest

import pycrust

ROOT = Path(pycrust.__file__).parent
# Each may import only from the rows above it.
LAYERS = [
    ["_common"],
    ["atomic", "locks", "optional"],
    ["selection"],
    ["data", "distributed", "machine"],
    ["models"],
    ["attacks", "replay", "training"],
    ["consolidation"],
    ["active", "continual"],
    ["experiments", "integrations", "profiling"],
    ["cli"],
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}


def imported(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            above = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            paths = ((above + alias.name).split(".") for alias in node.names)
            yield from (path[1] for path in paths if path[0] == "pycrust" and len(path) > 1)


@pytest.mark.parametrize(
    "part", [ROOT / "_common", *sorted(ROOT.glob("[a-z]*"))], ids=lambda part: part.name
)
def test_a_part_imports_only_from_below(part):
    for file in [part] if part.suffix == ".py" else part.rglob("*.py"):
        own = HEIGHT[part.stem]
        upward = [
            name for name in imported(file) if name != part.stem and HEIGHT.get(name, -1) >= own
        ]
        assert not upward, file

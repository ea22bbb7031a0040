"""Load a dependency that the base install leaves out."""

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which of pycrust's extras brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"this needs {error.name}, which comes with pycrust's {extra!r} extra: "
            f'run pip install ".[{extra}]" in the pycrust checkout'
        ) from error


def installed(package: str) -> str | None:
    """The version of a package, found without importing it."""
    from importlib import metadata  # which takes longer to import than pycrust

    return next((found.version for found in metadata.distributions(name=package)), None)

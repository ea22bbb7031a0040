"""What this installation runs on."""

from typing import Any

from pycrust import __version__, _core
from pycrust.optional import installed
from pycrust.selection.run import instruction_set, usable_cores


def info() -> dict[str, Any]:
    """Describe the installation, without loading torch or FAISS.

    `isa` is the instruction set in use and `isas` all that this machine runs; `threads` is the
    default count; `cuda` says whether the CUDA engine was built; `faiss` is the installed
    package and its version, or None.
    """
    faiss = [f"{name} {found}" for name in ("faiss-gpu", "faiss-cpu") if (found := installed(name))]
    return {
        "version": __version__,
        "isa": instruction_set(),
        "isas": _core.instruction_sets(),
        "threads": usable_cores(),
        "cuda": _core.with_cuda,
        "faiss": faiss[0] if faiss else None,
    }

"""Pick the k samples worth keeping, also when many labels are wrong.

Importing pycrust loads NumPy only; torch and FAISS load on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from pycrust.optional import require
from pycrust.selection.api import select
from pycrust.selection.gradients import Gradients
from pycrust.selection.result import Selection
from pycrust.selection.run import MemoryLimitError

if TYPE_CHECKING:
    from pycrust import attacks as attacks
    from pycrust import continual as continual
    from pycrust import distributed as distributed
    from pycrust.consolidation import EWC as EWC
    from pycrust.consolidation import fisher_diagonal as fisher_diagonal
    from pycrust.machine import info as info
    from pycrust.models import Coreset as Coreset
    from pycrust.models import CoresetSampler as CoresetSampler
    from pycrust.models import coreset as coreset
    from pycrust.models import last_layer_gradients as last_layer_gradients
    from pycrust.replay import ReplayBuffer as ReplayBuffer
    from pycrust.selection.curve import LearningCurve as LearningCurve
    from pycrust.selection.curve import learning_curve as learning_curve
    from pycrust.selection.stream import StreamSelector as StreamSelector
    from pycrust.selection.trust import LabelAudit as LabelAudit
    from pycrust.selection.trust import audit_labels as audit_labels
    from pycrust.selection.trust import label_trust as label_trust

__version__ = "0.1.0"
__all__ = ["Gradients", "MemoryLimitError", "Selection", "select"]

_NUMPY_HOMES = {
    "info": "machine",
    "ReplayBuffer": "replay",
    "StreamSelector": "selection.stream",
    **dict.fromkeys(["LearningCurve", "learning_curve"], "selection.curve"),
    **dict.fromkeys(["LabelAudit", "audit_labels", "label_trust"], "selection.trust"),
}
_HOMES = {
    **_NUMPY_HOMES,
    **dict.fromkeys(["Coreset", "CoresetSampler", "coreset", "last_layer_gradients"], "models"),
    **dict.fromkeys(["EWC", "fisher_diagonal"], "consolidation"),
    **{name: name for name in ["active", "attacks", "consolidation", "continual", "distributed"]},
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pycrust' has no attribute {name!r}")
    if name not in _NUMPY_HOMES:
        require("torch", "torch")
    module = importlib.import_module(f"pycrust.{_HOMES[name]}")
    return module if _HOMES[name] == name else getattr(module, name)


def __dir__() -> list[str]:
    return sorted([*__all__, *_HOMES, "__version__"])

"""How many samples to keep: a linear head's held-out accuracy against k."""

from pycrust.selection.curve.measure import learning_curve
from pycrust.selection.curve.result import LearningCurve

__all__ = ["LearningCurve", "learning_curve"]

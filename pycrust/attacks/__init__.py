"""Measure how a classifier of your own stands up to small, worst-case changes of its inputs."""

from pycrust.attacks.crafting import (
    ATTACKS,
    apgd,
    apgd_multi,
    fab,
    fgsm,
    jitter,
    pgd,
    pgd_l2,
    vni_fgsm,
)
from pycrust.attacks.evaluation import ROAL_ATTACKS, Report, evaluate

__all__ = [
    "ATTACKS",
    "ROAL_ATTACKS",
    "Report",
    "apgd",
    "apgd_multi",
    "evaluate",
    "fab",
    "fgsm",
    "jitter",
    "pgd",
    "pgd_l2",
    "vni_fgsm",
]

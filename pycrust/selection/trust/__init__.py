"""Which labels to believe. csrc/trust has the model; this feeds it, and acts on its verdict."""

from pycrust.selection.trust.audit import LabelAudit, audit_labels, label_trust
from pycrust.selection.trust.evidence import Evidence, Opinion, gather
from pycrust.selection.trust.screening import Assessment, assess
from pycrust.selection.trust.verdict import Verdict, judge

__all__ = [
    "Assessment",
    "Evidence",
    "LabelAudit",
    "Opinion",
    "Verdict",
    "assess",
    "audit_labels",
    "gather",
    "judge",
    "label_trust",
]

"""An audit's outcome, summed up by class for the terminal and the report."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pycrust.data.samples import Samples

if TYPE_CHECKING:
    from pycrust import LabelAudit


@dataclass(frozen=True)
class ClassFinding:
    label: Any
    samples: int
    suspects: int
    noise: float
    confusion: tuple[Any, int] | None  # the commonest likely label of its suspects, and how often


class Findings:
    """`classes` runs from the noisiest to the cleanest; `noise` is the rate over all samples."""

    def __init__(self, title: str, samples: Samples, audit: LabelAudit) -> None:
        self.title, self.samples, self.audit = title, samples, audit
        self.labels, self.likely = samples.extras["labels"], np.asarray(audit.likely)
        given, likely = self.labels[audit.suspects].tolist(), self.likely[audit.suspects].tolist()
        suspects = Counter(given)
        confusions: dict[Any, tuple[Any, int]] = {}
        for (label, other), count in Counter(zip(given, likely, strict=True)).most_common():
            if other != label:
                confusions.setdefault(label, (other, count))
        classes, sizes = (part.tolist() for part in np.unique(self.labels, return_counts=True))
        self.classes = [
            ClassFinding(c, size, suspects[c], float(audit.noise_rates[c]), confusions.get(c))
            for c, size in zip(classes, sizes, strict=True)
        ]
        self.classes.sort(key=lambda entry: -entry.noise)
        self.noise = sum(entry.noise * entry.samples for entry in self.classes) / len(self.labels)

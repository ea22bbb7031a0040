"""Methods that train on the new data alone, and hold the past by a penalty or a constraint."""

import numpy as np
import torch
from torch import nn

from pycrust.consolidation import AGEM, EWC, GEM, SynapticIntelligence
from pycrust.continual.lesson import Kept, Lesson
from pycrust.replay.quotas import at_random, quotas
from pycrust.selection.arrays import Ints

_FORMER_EWC_STRENGTH = 100.0  # the default of learners whose EWC state has version 1
_SI_STRENGTH = 10.0  # the paper's 0.1 hardly changes what is forgotten


def ewc(lesson: Lesson) -> Kept:
    strength = lesson.settings.strength
    if strength is None and lesson.state.get("version") == 1:
        strength = _FORMER_EWC_STRENGTH
    penalty = EWC(lesson.classifier.model, strength)
    _fit(lesson, penalty)
    penalty.consolidate(_pairs(lesson, lesson.new), head=_head(lesson))
    lesson.state.update(penalty.state_dict())
    return Kept(lesson.rows[:0])


def synaptic_intelligence(lesson: Lesson) -> Kept:
    strength = _SI_STRENGTH if lesson.settings.strength is None else lesson.settings.strength
    penalty = SynapticIntelligence(lesson.classifier.model, strength)
    _fit(lesson, penalty)
    penalty.consolidate()
    lesson.state.update(penalty.state_dict())
    return Kept(lesson.rows[:0])


def gem(lesson: Lesson) -> Kept:
    return _project(lesson, GEM)


def a_gem(lesson: Lesson) -> Kept:
    return _project(lesson, AGEM)


def _fit(lesson: Lesson, penalty: EWC | SynapticIntelligence) -> None:
    if lesson.state:
        penalty.load_state_dict(lesson.state)
    lesson.fit(lesson.new, lesson.settings.all_epochs, parts=[penalty])


def _project(lesson: Lesson, kind: type[GEM | AGEM]) -> Kept:
    """The buffer holds an equal, uniform sample of each experience."""
    old = lesson.columns["experience"].numpy() if lesson.old else lesson.rows[:0]
    constraint = kind(lesson.classifier.model, augment=lesson.augment, head=_head(lesson))
    for experience in np.unique(old):
        constraint.remember(_pairs(lesson, np.flatnonzero(old == experience)))
    lesson.fit(lesson.new, lesson.settings.all_epochs, parts=[constraint])
    experiences = np.append(old, np.full(len(lesson.new), old.max(initial=-1) + 1))
    rows = at_random(experiences, quotas(lesson.capacity, np.bincount(experiences)), lesson.random)
    return Kept(rows, {"experience": torch.from_numpy(experiences[rows])})


def _pairs(lesson: Lesson, rows: Ints) -> tuple[torch.Tensor, Ints]:
    return lesson.plain(rows), lesson.y[rows]


def _head(lesson: Lesson) -> nn.Module | None:
    """The learner's head, unless it is a distilled model's two layers, which are found again."""
    layers = lesson.classifier.layers
    return layers[0] if len(layers) == 1 else None

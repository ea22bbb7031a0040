"""Vote, train on the believed, judge again with what the network has learned, and cover."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pycrust.continual.lesson import Kept, Lesson
from pycrust.continual.methods import screening
from pycrust.replay.belief import believed, passed
from pycrust.replay.quotas import by_medoids
from pycrust.replay.spaces import feature_space, input_space
from pycrust.selection.arrays import Bools, Doubles, Ints, as_rows, on_host
from pycrust.selection.run import Run
from pycrust.selection.space import Space
from pycrust.selection.trust import Evidence, Opinion, Verdict, judge

_REVIEWS = (0.3, 0.6)  # how far into training the labels are judged again
_SMOOTHING = 0.1
_FULL_CLASS = 20  # samples from which a class is drawn as often as any other
# A few stored samples are soon memorised, and their class then loses its other members to the large
# new classes. So it must win by this times the log of the ratio of their sizes (Menon et al. 2021).
_MARGIN = 0.4
_RELABEL = 0.8  # how sure a correction must be


@dataclass(frozen=True)
class _Belief:
    trust: Doubles  # that the given label is right
    labels: Ints  # to train on
    weights: Doubles  # 0 for a sample that is left out
    offsets: Tensor  # added to each class's logit in training


def learn(lesson: Lesson) -> Kept:
    run = Run.of(**lesson.engine_options())
    screen = screening.screen(lesson, run)
    lesson = screen.lesson
    held = passed(lesson.columns.get("trust", torch.zeros(0)).numpy(), len(lesson.y))
    first = _first_verdict(lesson, held, run)
    belief = _belief(lesson, replace(first, trust=np.maximum(first.trust, held)), relabel=False)

    epochs = lesson.settings.all_epochs
    trainer = lesson.trainer(epochs)
    reviews = sorted({round(share * epochs) for share in _REVIEWS})
    for start, end in pairwise([0, *reviews, epochs]):
        if start:
            belief = _belief(lesson, _review(lesson, first, held, run), relabel=True)
        rows, loss = np.flatnonzero(belief.weights), partial(_loss, lesson, belief)
        # Drawn together, since an epoch in between would leave the caches cold.
        for batches in [lesson.batches(rows, belief.weights[rows]) for _ in range(start, end)]:
            trainer.epoch(batches, loss)

    among, columns = screen.shortlist(believed(belief.trust, lesson.y))
    space = _look(lesson, run)[0]
    rows = by_medoids(space, lesson.y, among, lesson.capacity, run)
    stored = {"trust": belief.trust, **columns}
    return Kept(screen.rows[rows], {name: torch.from_numpy(stored[name][rows]) for name in stored})


def _first_verdict(lesson: Lesson, held: Bools, run: Run) -> Verdict:
    """In the best of the spaces that the new labels have not shaped."""
    spaces = [input_space(on_host(lesson.x, "data"), run), _look(lesson, run)[0]]
    if lesson.embedding is not None:
        spaces.append(input_space(lesson.embedding, run))
    verdicts = (judge(Evidence(lesson.y, space, believed=held), run) for space in spaces)
    return max(verdicts, key=lambda verdict: verdict.agreement)


def _look(lesson: Lesson, run: Run) -> tuple[Space, Opinion]:
    """The network's features and outputs."""
    features, logits = (part.numpy() for part in lesson.classifier.read(lesson.x))
    opinion = Opinion(as_rows(logits, "logits", run), np.arange(logits.shape[1]), held_out=False)
    return feature_space(features, run), opinion


def _review(lesson: Lesson, first: Verdict, held: Bools, run: Run) -> Verdict:
    """The mean of the first verdict and one by what the network has learned."""
    second = judge(Evidence(lesson.y, *_look(lesson, run), believed=held), run)
    return replace(
        second,
        trust=(first.trust + second.trust) / 2,
        rival_trust=(first.rival_trust * (first.rival == second.rival) + second.rival_trust) / 2,
        outlier=first.outlier & second.outlier,
    )


def _belief(lesson: Lesson, verdict: Verdict, *, relabel: bool) -> _Belief:
    given, corrected = lesson.y, verdict.rival_trust
    trust = np.where(verdict.outlier, 0, verdict.trust)
    kept = (trust > 0.5) | believed(trust, given)
    swapped = ~kept & ~verdict.outlier & (corrected > _RELABEL) & relabel
    labels = np.where(swapped, verdict.rival, given)
    weights = kept * np.maximum(trust, 0.5) ** 2 + swapped * corrected
    sizes = np.maximum(np.bincount(labels, weights, len(lesson.counts)), _FULL_CLASS)
    offsets = lesson.classifier.place(torch.from_numpy(_MARGIN * np.log(sizes)))
    return _Belief(trust, labels, weights / sizes[labels], offsets)


def _loss(lesson: Lesson, belief: _Belief, rows: Ints) -> Tensor:
    targets = lesson.classifier.place(torch.from_numpy(belief.labels[rows]))
    logits = lesson.logits(rows) + belief.offsets
    return functional.cross_entropy(logits, targets, label_smoothing=_SMOOTHING)

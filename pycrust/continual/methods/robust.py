"""Judge, train on the believed, judge again with what the network has learned, and cover."""

from dataclasses import dataclass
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
from pycrust.selection.space import Space, as_space
from pycrust.selection.trust import Evidence, Opinion, Verdict, judge

_REVIEWS = (0.3, 0.6)  # how far into training the labels are judged again
_SMOOTHING = 0.1
_FULL_CLASS = 20  # samples from which a class is drawn as often as any other
# A few stored samples are soon memorised, and their class then loses its other members to the large
# new classes. So it must win by this times the log of the ratio of their sizes (Menon et al. 2021).
_MARGIN = 0.4
_RELABEL = 0.9  # how sure a correction must be


@dataclass(frozen=True)
class _Belief:
    labels: Ints  # to train on
    weights: Doubles  # 0 for a sample that is left out
    offsets: Tensor  # added to each class's logit in training


def learn(lesson: Lesson) -> Kept:
    run = Run.of(**lesson.engine_options())
    screen = screening.screen(lesson, run)
    lesson = screen.lesson
    held = passed(lesson.columns.get("trust", torch.zeros(0)).numpy(), len(lesson.y))
    unshaped, verdict = _first_verdict(lesson, held, run)

    epochs = lesson.settings.all_epochs
    trainer = lesson.trainer(epochs)
    reviews = sorted({round(share * epochs) for share in _REVIEWS})
    for start, end in pairwise([0, *reviews, epochs]):
        if start:
            verdict = _review(lesson, unshaped, held, run)
        belief = _belief(lesson, verdict)
        rows, loss = np.flatnonzero(belief.weights), partial(_loss, lesson, belief)
        # Drawn together, since an epoch in between would leave the caches cold.
        for batches in [lesson.batches(rows, belief.weights[rows]) for _ in range(start, end)]:
            trainer.epoch(batches, loss)

    among, columns = screen.shortlist(believed(verdict, lesson.y))
    space = _look(lesson, run)[0]
    rows = by_medoids(space, lesson.y, among, lesson.capacity, run)
    stored = {"trust": verdict.trust, **columns}
    return Kept(screen.rows[rows], {name: torch.from_numpy(stored[name][rows]) for name in stored})


def _first_verdict(lesson: Lesson, held: Bools, run: Run) -> tuple[Space, Verdict]:
    """The best of the spaces that the new labels have not shaped, and the verdict there."""
    spaces = [input_space(on_host(lesson.x, "data"), run), _look(lesson, run)[0]]
    if lesson.embedding is not None:
        spaces.append(input_space(lesson.embedding, run))
    tried = ((space, judge(Evidence(lesson.y, space, believed=held), run)) for space in spaces)
    return max(tried, key=lambda pair: pair[1].agreement)


def _look(lesson: Lesson, run: Run) -> tuple[Space, Opinion]:
    """The network's features and outputs."""
    features, logits = (part.numpy() for part in lesson.classifier.read(lesson.x))
    opinion = Opinion(as_rows(logits, "logits", run), np.arange(logits.shape[1]), held_out=False)
    return feature_space(features, run), opinion


def _review(lesson: Lesson, unshaped: Space, held: Bools, run: Run) -> Verdict:
    """Judge by the network's new features beside the first space, and by its outputs."""
    features, opinion = _look(lesson, run)
    both = np.hstack([unshaped.features.values, features.features.values])
    space = as_space(both, "euclidean", "features", run)
    return judge(Evidence(lesson.y, space, opinion, believed=held), run)


def _belief(lesson: Lesson, verdict: Verdict) -> _Belief:
    given, trust, corrected = lesson.y, verdict.trust, verdict.rival_trust
    kept = (trust > 0.5) & ~verdict.outlier | believed(verdict, given)
    swapped = ~kept & ~verdict.outlier & (corrected > _RELABEL)
    labels = np.where(swapped, verdict.rival, given)
    weights = kept * np.maximum(trust, 0.5) ** 2 + swapped * corrected
    sizes = np.maximum(np.bincount(labels, weights, len(lesson.counts)), _FULL_CLASS)
    offsets = lesson.classifier.place(torch.from_numpy(_MARGIN * np.log(sizes)))
    return _Belief(labels, weights / sizes[labels], offsets)


def _loss(lesson: Lesson, belief: _Belief, rows: Ints) -> Tensor:
    targets = lesson.classifier.place(torch.from_numpy(belief.labels[rows]))
    logits = lesson.logits(rows) + belief.offsets
    return functional.cross_entropy(logits, targets, label_smoothing=_SMOOTHING)

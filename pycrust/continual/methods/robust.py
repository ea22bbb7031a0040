"""Vote, train on the believed, judge again with what the network has learned, and cover."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pycrust.continual.lesson import Kept, Lesson
from pycrust.continual.methods import screening
from pycrust.replay.belief import believed, judge, passed, weigh
from pycrust.replay.quotas import by_medoids
from pycrust.replay.views import View, directions, views
from pycrust.replay.vote import Vote, best_vote, vote
from pycrust.selection.arrays import Bools, Doubles, Floats, Ints, on_host
from pycrust.selection.run import Run

_REVIEWS = (0.3, 0.6)  # how far into training the labels are judged again
_SMOOTHING = 0.1
_FULL_CLASS = 20  # samples from which a class is drawn as often as any other
# A few stored samples are soon memorised, and their class then loses its other members to the large
# new classes. So it must win by this times the log of the ratio of their sizes (Menon et al. 2021).
_MARGIN = 0.4
_RELABEL = 0.8  # how sure a correction must be
# The network's say beside the votes. It has one already through its features, unless those are
# frozen and only the head learns.
_NETWORK_SAY, _HEAD_SAY = 0.1, 0.4
# A review is more lenient than the first vote: it has more evidence, and a wrong label
# that the network has trained on from the start will pass every review.
_REVIEW_UNNAMED = 0.45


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
    first = _first_vote(lesson, run)
    trust = np.maximum(judge(first, held), held)
    belief = _belief(lesson, trust, lesson.y, np.zeros(len(trust)))

    epochs = lesson.settings.all_epochs
    trainer = lesson.trainer(epochs)
    reviews = sorted({round(share * epochs) for share in _REVIEWS})
    for start, end in pairwise([0, *reviews, epochs]):
        if start:
            belief = _review(lesson, first, held, run)
        rows, loss = np.flatnonzero(belief.weights), partial(_loss, lesson, belief)
        # Drawn together, since an epoch in between would leave the caches cold.
        for batches in [lesson.batches(rows, belief.weights[rows]) for _ in range(start, end)]:
            trainer.epoch(batches, loss)

    among, columns = screen.shortlist(believed(belief.trust, lesson.y))
    space = _look(lesson)[0].space(run)
    rows = by_medoids(space, lesson.y, among, lesson.capacity, run)
    stored = {"trust": belief.trust, **columns}
    return Kept(screen.rows[rows], {name: torch.from_numpy(stored[name][rows]) for name in stored})


def _first_vote(lesson: Lesson, run: Run) -> Vote:
    """In the best of the spaces that the new labels have not shaped."""
    spaces = [*views(on_host(lesson.x, "data")), _look(lesson)[0]]
    if lesson.embedding is not None:
        spaces += views(lesson.embedding)
    return best_vote(spaces, lesson.y, run)[1]


def _look(lesson: Lesson) -> tuple[View, Floats]:
    """The network's features and probabilities."""
    features, logits = lesson.classifier.read(lesson.x)
    return View(directions(features.numpy())), logits.softmax(1).numpy()


def _review(lesson: Lesson, first: Vote, held: Bools, run: Run) -> _Belief:
    """Join the first vote, one among the network's features, and the network's own answer.

    The network has trained on believed samples only, so its opinion of the others is its own.
    """
    y, rows = lesson.y, lesson.rows
    features, probabilities = _look(lesson)
    votes = [first, vote(features.space(run), y, run)]
    merits = np.array([one.merit for one in votes]) ** 2 + 1e-9
    others = probabilities * (lesson.counts > 0)
    others[rows, y] = -1
    rival = others.argmax(1)
    say = _NETWORK_SAY if lesson.classifier.body_parameters() else _HEAD_SAY

    def backing(classes: Ints) -> Floats:
        by_vote = np.average([np.minimum(one.of(classes), 1) for one in votes], 0, merits)
        by_network = probabilities[rows, classes] / (1 - _SMOOTHING)
        return np.asarray((1 - say) * by_vote + say * by_network, np.float32)

    informed = any(one.merit for one in votes)
    own = backing(y) * informed
    trust, corrected = weigh(own, backing(rival), y, held, _REVIEW_UNNAMED)
    return _belief(lesson, trust, rival, corrected)


def _belief(lesson: Lesson, trust: Doubles, rival: Ints, corrected: Doubles) -> _Belief:
    given = lesson.y
    kept = (trust > 0.5) | believed(trust, given)
    swapped = ~kept & (corrected > _RELABEL)
    labels = np.where(swapped, rival, given)
    weights = kept * np.maximum(trust, 0.5) ** 2 + swapped * corrected
    sizes = np.maximum(np.bincount(labels, weights, len(lesson.counts)), _FULL_CLASS)
    offsets = lesson.classifier.place(torch.from_numpy(_MARGIN * np.log(sizes)))
    return _Belief(trust, labels, weights / sizes[labels], offsets)


def _loss(lesson: Lesson, belief: _Belief, rows: Ints) -> Tensor:
    targets = lesson.classifier.place(torch.from_numpy(belief.labels[rows]))
    logits = lesson.logits(rows) + belief.offsets
    return functional.cross_entropy(logits, targets, label_smoothing=_SMOOTHING)

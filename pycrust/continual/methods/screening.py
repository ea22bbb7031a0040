"""Doubt images whose labels may well be right: the ruined ones, and those that carry a mark.

The trust model finds neither. Ruined images agree with one another as often as not, and a poisoned
one keeps its true label. Covering would even favour both, since they are unlike the rest. Nothing
here knows a class, or the shape or place of a mark.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pycrust.continual.lesson import Lesson
from pycrust.continual.methods import marks
from pycrust.replay.quotas import quotas
from pycrust.selection.arrays import Bools, Floats, Ints
from pycrust.selection.run import Run
from pycrust.selection.search import neighbours
from pycrust.selection.space import as_space
from pycrust.selection.trust.ranks import places
from pycrust.training.augment import is_image

_GRID = 32  # cells a side
_NEIGHBOURS = 16
_LARGE = 40  # images of a class, from which it can be judged
_GAP = 3.5  # deviations between two groups; cutting one bell curve in half gives 2.7
_FAINT = 0.75  # the most likeness that the ruined may have, as a share of the others'
_MARKED = 2.3  # times the way from the first decile to the median: 3 deviations of a bell curve
_ALARM = 0.07  # the share of marked images from which a class is suspect
_HIDDEN = 3.0  # images are doubted for each one that is plainly marked
_PLAIN = 0.4  # the least share of a suspect class that is cleared
_VALUES_AT_ONCE = 1 << 20
_CLEARED, _UNTESTED, _DOUBTED = 1, 0, -1


@dataclass(frozen=True)
class Screen:
    """A `lesson` without its ruined images, and the `rows` that it had in the whole.

    For images, `compared` holds the cells and the neighbours of the whole.
    """

    lesson: Lesson
    rows: Ints
    compared: tuple[Floats, Ints] | None = None

    def shortlist(self, among: Bools) -> tuple[Bools, dict[str, Ints]]:
        """`among` without the doubted, apart from the plainest where a class's quota needs them;
        and the columns to store with those that are kept.
        """
        if self.compared is None:
            return among, {}
        codes = self.lesson.y
        verdicts, strengths = self._verdicts(self.compared, among)
        free = among & (verdicts != _DOUBTED)
        order = np.where(free, np.inf, np.where(among, -strengths, -np.inf)).astype(np.float64)
        least = quotas(self.lesson.capacity, self.lesson.sizes(np.flatnonzero(among)))
        return free | among & (places(order, codes) < least[codes]), {"plain": verdicts}

    def _verdicts(self, compared: tuple[Floats, Ints], among: Bools) -> tuple[Ints, Floats]:
        """Clear the plainest of each suspect class, and doubt its others; also their marks.

        Other classes are left alone, because their odd images are the ones most worth keeping. A
        few latecomers cannot be judged, so those of a class that was suspect before are doubted.
        """
        codes = self.lesson.y
        stored = self.lesson.columns.get("plain", torch.zeros(0)).numpy()
        earlier = np.pad(stored, (0, len(codes) - len(stored))).astype(np.int64)
        suspect = np.bincount(codes, earlier != _UNTESTED) > 0
        fresh = among & (earlier != _CLEARED)
        sizes = np.bincount(codes, fresh)
        judged = fresh & (sizes >= _LARGE)[codes]
        measured, strengths = judged | fresh & suspect[codes], np.zeros(len(codes), np.float32)
        strengths[measured] = marks.strengths(*compared, self.rows[measured])
        low, middle = np.quantile(strengths[judged], [0.1, 0.5]) if judged.any() else (0, 0)
        marked = np.bincount(codes, judged & (strengths > middle + _MARKED * (middle - low)))
        suspect |= marked > _ALARM * sizes
        room = np.maximum(sizes - _HIDDEN * marked, _PLAIN * sizes)
        plain = judged & (places(np.where(judged, -strengths, -np.inf), codes) < room[codes])
        cleared = plain | (earlier == _CLEARED)
        verdicts = np.where(suspect[codes], np.where(cleared, _CLEARED, _DOUBTED), _UNTESTED)
        return verdicts, strengths


def screen(lesson: Lesson, run: Run) -> Screen:
    """Compare each image with those most like it, of any class. Other inputs all pass."""
    if not is_image(lesson.x) or len(lesson.x) <= _NEIGHBOURS:
        return Screen(lesson, lesson.rows)
    cells = _cells(lesson.x)
    coarse = _standard(_halved(cells))
    nearest = neighbours(as_space(coarse.numpy(), "euclidean", "data", run), _NEIGHBOURS, run)[0]
    fine = _standard(cells)
    around = functional.embedding_bag(torch.from_numpy(nearest), fine, mode="sum")
    likeness = torch.linalg.vecdot(fine, around).numpy() / _NEIGHBOURS
    rows = np.flatnonzero(~_ruined(likeness, lesson.y))
    return Screen(_only(lesson, rows), rows, (cells.numpy(), nearest))


def _only(lesson: Lesson, rows: Ints) -> Lesson:
    """The lesson with only these rows, and as many steps as it had."""
    if len(rows) == len(lesson.y):
        return lesson
    old, pace = rows[rows < lesson.old], lesson.settings.pace
    stretch = len(lesson.new) / max(len(rows) - len(old), 1)
    return replace(
        lesson,
        settings=replace(lesson.settings, pace=pace and pace * stretch),
        x=lesson.plain(rows),
        y=lesson.y[rows],
        old=len(old),
        ids=lesson.ids[rows],
        embedding=None if lesson.embedding is None else lesson.embedding[rows],
        columns={name: column[old] for name, column in lesson.columns.items()},
    )


def _cells(x: Tensor) -> Tensor:
    grid = min(_GRID, x.shape[2]), min(_GRID, x.shape[3])
    if grid == x.shape[2:]:
        return x.float()
    parts = x.split(max(1, _VALUES_AT_ONCE // x[0].numel()))
    return torch.cat([functional.adaptive_avg_pool2d(part.float(), grid) for part in parts])


def _halved(cells: Tensor) -> Tensor:
    """Sums of 3 × 3 cells at every other place, in a fraction of avg_pool2d's time."""
    rows = cells[:, :, :-2:2] + cells[:, :, 1:-1:2] + cells[:, :, 2::2]
    return rows[..., :-2:2] + rows[..., 1:-1:2] + rows[..., 2::2]


def _standard(cells: Tensor) -> Tensor:
    """Rows whose dot product is the images' correlation."""
    rows = cells.flatten(1)
    centred = rows - rows.mean(1, keepdim=True)
    return functional.normalize(centred, out=centred)


def _ruined(likeness: Floats, codes: Ints) -> Bools:
    """The images that resemble nothing, where they form a group well apart from their classmates.

    A small class cannot show such a gap. It is held to the others' limit if all of them have one.
    """
    large = np.flatnonzero(np.bincount(codes) >= _LARGE)
    found = [_limit(likeness[codes == code]) for code in large]
    limits = np.full(codes.max() + 1, min(found, default=-np.inf))
    limits[large] = found
    return np.asarray(likeness < limits[codes])


def _limit(likeness: Floats) -> float:
    """Otsu's threshold, or −∞ unless it parts two distinct groups."""
    ordered = np.sort(likeness).astype(np.float64)
    below, sums = np.arange(1, len(ordered)), ordered.cumsum()
    low, high = sums[:-1] / below, (sums[-1] - sums[:-1]) / below[::-1]
    between = below * below[::-1] * np.square(high - low) / len(ordered) ** 2
    cut = between.argmax()
    apart = (high[cut] - low[cut]) ** 2 > _GAP**2 * (ordered.var() - between[cut])
    return ordered[cut : cut + 2].mean() if apart and low[cut] < _FAINT * high[cut] else -np.inf

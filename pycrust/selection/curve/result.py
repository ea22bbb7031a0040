"""What `learning_curve` returns."""

from dataclasses import dataclass, field

from pycrust.selection.arrays import Doubles, Ints
from pycrust.selection.curve.plot import draw

_POINT = 0.01 + 1e-9  # a gap of just one point may round either way


@dataclass(frozen=True, eq=False)
class LearningCurve:
    """A linear head's held-out accuracy after training on k samples.

    Attributes:
        sizes: the values of k, ascending. The last is all of `train`.
        accuracy: for each size, that of a head trained on the picks of `select`.
        random: the same for random picks from each class.
        train, test: int64 rows of the data: those picked from, and those judged on.
    """

    sizes: Ints
    accuracy: Doubles
    random: Doubles
    train: Ints = field(repr=False)
    test: Ints = field(repr=False)

    @property
    def suggested(self) -> int:
        """The smallest size whose picks come within a point (0.01) of all the data."""
        return int(self.sizes[(self.accuracy >= self.accuracy[-1] - _POINT).argmax()])

    def svg(self) -> str:
        """The plot, as the text of an SVG file. A notebook shows it by itself."""
        return draw(self.sizes, self.accuracy, self.random, self.suggested, len(self.test))

    _repr_svg_ = svg

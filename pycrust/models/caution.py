"""Hold back a verdict on labels that rests on a young network.

Weak features make hard samples look mislabelled, and a network that is kept from those loses more
than it gains. Its logits do show one kind of error reliably: a label that has nothing to do with
the sample. So only such blunders are doubted, until the evidence is strong.
"""

import numpy as np

from pycrust.selection.arrays import Doubles, Floats, Ints
from pycrust.selection.trust import Verdict

_SHARPNESSES = 2 ** np.linspace(-1, 3, 17)
_RATES = np.linspace(0, 0.9, 46)
_FITTED_VALUES = 200_000  # of the logits, but at least _FITTED_ROWS rows
_FITTED_ROWS = 4000
# The verdict counts not at all below the first value, and fully from the second. Young networks
# on photographs stay below one of the ranges; on digits they pass both at once, also under noise.
_AGREEMENTS = (0.4, 0.55)
_CLARITIES = (0.8, 0.9)


def tempered(verdict: Verdict, logits: Floats, labels: Ints, counted: Ints) -> Doubles:
    """The verdict's trust, raised towards the chance of no blunder as far as it is weak."""
    # How much of the doubt falls on a single other class.
    clarity = verdict.rival_trust.sum() / max((1 - verdict.trust).sum(), 1e-9)
    strength = np.interp(clarity, _CLARITIES, (0, 1))
    strength *= np.interp(verdict.agreement, _AGREEMENTS, (0, 1))
    spared = np.maximum(no_blunder(logits, labels, counted) - verdict.trust, 0)
    return np.asarray(verdict.trust + (1 - strength) * spared)


def no_blunder(logits: Floats, labels: Ints, counted: Ints) -> Doubles:
    """P(the label is right), if a share of the labels was drawn uniformly from all classes.

    The true class follows softmax(sharpness · logits). That sharpness and the share are fitted by
    likelihood to the rows `counted`, or to an even sample of them.
    """
    classes = logits.shape[1]
    most = max(_FITTED_VALUES // classes, _FITTED_ROWS)
    rows = np.random.default_rng(0).permutation(counted)[:most]
    sample, rates = (logits[rows], labels[rows]), _RATES[:, None]
    likelihoods = [
        np.log((1 - rates) * _chances(*sample, sharpness) + rates / classes).sum(1)
        for sharpness in _SHARPNESSES
    ]
    at, share = divmod(int(np.argmax(likelihoods)), len(_RATES))
    chances, rate = _chances(logits, labels, _SHARPNESSES[at]), _RATES[share]
    right = (1 - rate + rate / classes) * chances
    return np.asarray(right / (right + rate / classes * (1 - chances)))


def _chances(logits: Floats, labels: Ints, sharpness: float) -> Doubles:
    """Each label's probability."""
    odds = logits - logits.max(1, keepdims=True)
    odds *= sharpness
    np.exp(odds, out=odds)
    own = odds[np.arange(len(labels)), labels].astype(np.float64)
    return np.asarray(np.clip(own / odds.sum(1), 1e-30, 1))

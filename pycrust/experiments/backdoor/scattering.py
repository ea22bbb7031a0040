"""The attributed scattering centre model, imaged as MSTAR's radar would.

Gerry et al. (1999), "A Parametric Model for Synthetic Aperture Radar Measurements", with the
constants of Peng et al. (2022), "Scattering Model Guided Adversarial Examples for SAR Target
Recognition". x counts rows and y columns.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pycrust.data.samples import Array
from pycrust.optional import require
from pycrust.selection.checks import one_of

SIDE = 128  # of the image
LOCALISED = {"trihedral": 1.0, "top hat": 0.5, "sphere": 0.0, "corner diffraction": -1.0}
DISTRIBUTED = {"dihedral": 1.0, "cylinder": 0.5, "edge broadside": 0.0, "edge diffraction": -0.5}
KINDS = LOCALISED | DISTRIBUTED  # each with its frequency dependence α

_LIGHT, _CARRIER, _BANDWIDTH = 3e8, 9.6e9, 0.591e9
_RESOLUTIONS = (_LIGHT / (2 * _BANDWIDTH), 0.3047)  # in metres: range, cross-range
_TAPS, _PADDING = 85, (21, 22)
_KAPPA = (_TAPS - 1) / (SIDE - 1)
_HALF_SINE = _LIGHT / (4 * _CARRIER * _RESOLUTIONS[1])  # sin(aperture / 2)
_U = 1 + np.linspace(-1, 1, _TAPS)[:, None] * _BANDWIDTH / (2 * _CARRIER)
_V = np.linspace(-1, 1, _TAPS)[None] * _HALF_SINE
_PITCH_PHASES = 4 * math.pi * _CARRIER / _LIGHT * _KAPPA * np.array(_RESOLUTIONS)
_PER_PIXEL = (SIDE - 1) / SIDE  # the model's x for one row of the image
_AT_ONCE = 8  # images, which then stay in the cache


@dataclass(frozen=True)
class Scatterer:
    """One of KINDS, with amplitude A. A localised one has an aspect dependence γ (`damping`); a
    distributed one has a `length` L and an `orientation` φ, from −1 to 1 across the aperture.
    """

    kind: str = "sphere"
    amplitude: float = 1.0
    damping: float = 0.0
    length: float = 0.0
    orientation: float = 0.0

    def __post_init__(self) -> None:
        localised = one_of(self.kind, "kind", list(KINDS)) in LOCALISED
        for name in ("length", "orientation") if localised else ("damping",):
            if getattr(self, name):
                raise ValueError(f"{name} must be 0 for a {self.kind}, got {getattr(self, name)}")

    def field(self, x: float, y: float) -> Array:
        """The complex return over frequency and aspect (85 × 85), from the place (x, y)."""
        radius = np.hypot(_U, _V)
        angle = np.arctan(_V / _U) - self.orientation * math.asin(_HALF_SINE)
        extent = np.sinc(math.pi * radius * _KAPPA * self.length / (2 * _HALF_SINE) * np.sin(angle))
        delay = np.exp(-1j * _PITCH_PHASES[0] * x * _U) * np.exp(-1j * _PITCH_PHASES[1] * y * _V)
        alpha = KINDS[self.kind]
        strength = self.amplitude * radius**alpha * np.exp(-self.damping * _V) * extent
        field: Array = 1j**alpha * strength * delay
        return field


def focus(field: Array) -> Array:
    """The complex image (128 × 128) of a field, or of a sum of fields."""
    return np.fft.ifft2(np.pad(field * _window(), _PADDING))


def render(scatterers: Sequence[Scatterer], pixels: Array, side: int) -> Array:
    """Magnitudes (n, side, side) of the image's centre, with scatterer j on `pixels[i, j]` of it.

    A scatterer that would peak above 1 is scaled to peak at 1.
    """
    return np.concatenate([images for _, images in batches(scatterers, pixels, side)])


def batches(
    scatterers: Sequence[Scatterer], pixels: Array, side: int
) -> Iterator[tuple[slice, Array]]:
    """`render`, a few rows at a time.

    Moving a scatterer by whole pixels only shifts its complex image and turns its phase, so each is
    focused once, whatever n is.
    """
    if not 0 < side <= SIDE:
        raise ValueError(f"side must be from 1 to {SIDE}, got {side}")
    if pixels.shape[1:] != (len(scatterers), 2) or not scatterers:
        raise ValueError(f"pixels must have shape (n, {len(scatterers)}, 2), got {pixels.shape}")
    margin = (SIDE - side) // 2
    first = _PITCH_PHASES * _PER_PIXEL * (_U[0, 0], _V[0, 0])  # the phase at the field's first tap
    angles = (pixels + margin) @ (2 * math.pi * _PADDING[0] / SIDE - first)
    turns = np.exp(1j * (angles - angles[:, :1])).astype(np.complex64)[..., None, None]
    starts = -pixels % SIDE
    shifts = [_shifts(scatterer, side) for scatterer in scatterers]
    for at in range(0, len(pixels), _AT_ONCE):
        part = slice(at, at + _AT_ONCE)
        total, *others = (s[starts[part, j, 0], starts[part, j, 1]] for j, s in enumerate(shifts))
        for j, other in enumerate(others, 1):
            other *= turns[part, j]
            total += other
        yield part, np.abs(total)


def _shifts(scatterer: Scatterer, side: int) -> Array:
    """A view of every circular shift of the scatterer's image."""
    image = focus(scatterer.field(0, 0))
    image /= max(1.0, np.abs(image).max())
    return sliding_window_view(np.tile(image.astype(np.complex64), (2, 2)), (side, side))


@cache
def _window() -> Array:
    taps = require("scipy.signal.windows", "experiments").taylor(_TAPS, 4, 35, norm=False)
    return np.outer(taps, taps)

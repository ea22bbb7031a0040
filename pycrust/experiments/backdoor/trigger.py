"""A trigger: scatterers at fixed fractions of the way round each object's outline."""

from dataclasses import dataclass

import numpy as np

from pycrust.data.samples import Array
from pycrust.experiments.backdoor.scattering import Scatterer, batches
from pycrust.optional import require

_POINTS = 256  # on an outline, which makes them less than a pixel apart


@dataclass(frozen=True)
class Trigger:
    """`places` has a fraction from 0 to 1 for each of the `scatterers`."""

    scatterers: tuple[Scatterer, ...]
    places: tuple[float, ...]

    def added(self, x: Array, outlines: Array) -> Array:
        """Square uint8 chips (n, c, side, side) with the trigger on each one's `outlines`."""
        pixels = outlines[:, np.rint(np.array(self.places) * _POINTS).astype(int) % _POINTS]
        result = np.empty_like(x)
        for part, light in batches(self.scatterers, pixels, x.shape[-1]):
            light *= 255
            steps = np.rint(light, out=light).astype(np.int16)[:, None]
            result[part] = (x[part] + steps).clip(0, 255)
        return result


def outlines(masks: Array, name: str = "masks") -> Array:
    """(n, 256, 2) pixels, evenly spaced round the largest piece of what each mask marks as not 0.

    With SARBake's masks, that is the target with its shadow. Each outline starts below its middle,
    on the side that faces the radar, so that a fraction means much the same place in every pose.
    """
    contours = require("contourpy", "experiments").contour_generator
    found = np.empty((len(masks), _POINTS, 2), np.int16)
    for row, mask in enumerate(masks):
        # A level just under 1 runs through the object's own edge pixels, not between two pixels.
        lines = contours(z=np.pad(mask != 0, 1)).lines(0.99)
        if not lines:
            raise ValueError(f"{name}: row {row} marks no object")
        found[row] = _evenly_spaced(np.rint(max(lines, key=len)[:-1, ::-1]) - 1)
    return found


def _evenly_spaced(ring: Array) -> Array:
    down, across = (ring - ring.mean(0)).T
    ring = np.roll(ring, -np.abs(np.arctan2(across, down)).argmin(), axis=0)
    ring = np.vstack([ring, ring[:1]])
    way = np.concatenate([[0], np.hypot(*np.diff(ring, axis=0).T).cumsum()])
    nearest = np.searchsorted((way[1:] + way[:-1]) / 2, np.arange(_POINTS) * way[-1] / _POINTS)
    return np.asarray(ring[nearest], np.int16)

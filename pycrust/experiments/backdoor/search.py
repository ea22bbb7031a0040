"""Search for the trigger that most lowers a proxy's confidence in one class, with Optuna's TPE."""

import json
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pycrust.data.samples import Array
from pycrust.experiments.backdoor.scattering import KINDS, LOCALISED, Scatterer
from pycrust.experiments.backdoor.trigger import Trigger
from pycrust.experiments.sweep import FORMAT_VERSION, Report, write_json
from pycrust.optional import require

_SCATTERERS = range(2)
_RANGES = {
    "place": (0.0, 1.0),
    "amplitude": (0.001, 10.0),
    "damping": (0.0, 2.0),
    "length": (0.0, 5.0),
    "orientation": (-1.0, 1.0),
}
# TPE's random start-up trials draw only the places. Most of the space is too faint to matter, and a
# search that starts there stays there.
_START_UP = 10
_BOLD = {"kind": "dihedral", "amplitude": 10.0, "length": 5.0, "orientation": 0.0}
_RECORD = ("confidence", "seconds", "rendering")


@dataclass(frozen=True)
class Found:
    """The best trigger, the mean confidence in each trial, and the time in all and in rendering."""

    trigger: Trigger
    confidences: list[float]
    seconds: float
    rendering: float


def search(
    confidence: Callable[[Array], Array],
    x: Array,
    outlines: Array,
    file: Path,
    *,
    trials: int = 200,
    seed: int = 0,
    report: Report = lambda share: None,
) -> Found:
    """Minimise the mean `confidence` over one class's chips `x`, with their `outlines`.

    Every trial is saved in `file`. A search that is interrupted, or asked for more trials, goes on
    from there to the result that it would have reached in one go.
    """
    optuna = require("optuna", "experiments")
    space = _space(optuna.distributions)
    with _quiet(optuna):
        study = optuna.create_study()
        done = _resume(optuna, study, space, file) if file.exists() else []
        for number in range(len(done), trials):
            start = time.perf_counter()
            # A sampler's random state cannot be saved without a pickle, so each trial has its own.
            own = int(np.random.default_rng([seed, number]).integers(2**32))
            study.sampler = optuna.samplers.TPESampler(seed=own, multivariate=True)
            if number < _START_UP:
                study.enqueue_trial({f"{k} {j}": v for j in _SCATTERERS for k, v in _BOLD.items()})
            trial = study.ask(space)
            asked = time.perf_counter()
            triggered = _trigger(trial.params).added(x, outlines)
            rendering = time.perf_counter() - asked
            study.tell(trial, value := float(confidence(triggered).mean()))
            record = zip(_RECORD, (value, time.perf_counter() - start, rendering), strict=True)
            done.append({"parameters": trial.params, **dict(record)})
            write_json(file, {"trials": done})
            report(len(done) / trials)
    values, seconds, renderings = ([one[key] for one in done[:trials]] for key in _RECORD)
    best = _trigger(done[int(np.argmin(values))]["parameters"])
    return Found(best, values, sum(seconds), sum(renderings))


def _space(distributions: Any) -> dict[str, Any]:
    """Flat, since TPE models jointly only the parameters that every trial has."""
    one = {name: distributions.FloatDistribution(*bounds) for name, bounds in _RANGES.items()}
    one["kind"] = distributions.CategoricalDistribution(list(KINDS))
    return {f"{name} {number}": kind for number in _SCATTERERS for name, kind in one.items()}


def _trigger(parameters: dict[str, Any]) -> Trigger:
    scatterers = []
    for number in _SCATTERERS:
        localised = parameters[f"kind {number}"] in LOCALISED
        names = ("kind", "amplitude", *(("damping",) if localised else ("length", "orientation")))
        scatterers.append(Scatterer(**{name: parameters[f"{name} {number}"] for name in names}))
    places = tuple(parameters[f"place {number}"] for number in _SCATTERERS)
    return Trigger(tuple(scatterers), places)


def _resume(optuna: Any, study: Any, space: dict[str, Any], file: Path) -> list[dict[str, Any]]:
    """The trials in `file`, which are also added to `study`."""
    try:
        content = json.loads(file.read_bytes())
        if content["format_version"] != FORMAT_VERSION:
            raise ValueError(f"its format version is {content['format_version']}")
        for one in content["trials"]:
            value, *_ = [float(one[key]) for key in _RECORD]
            given = {"params": one["parameters"], "distributions": space, "value": value}
            study.add_trial(optuna.trial.create_trial(**given))
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{file} is damaged ({error}): delete it to search again") from None
    return list(content["trials"])


@contextmanager
def _quiet(optuna: Any) -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(level)

"""The methods. Each is a function that trains on a `Lesson` and says which rows to keep."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from pycrust.continual.lesson import Kept, Lesson
from pycrust.continual.methods import (
    consolidating,
    crust,
    der,
    dividemix,
    plain,
    puridiver,
    robust,
    samplers,
    streaming,
)


@dataclass(frozen=True)
class Method:
    """`joint` marks a reference that keeps every sample, and that experiments show all at once."""

    learn: Callable[[Lesson], Kept]
    joint: bool = False


def _with_dividemix(sampler: streaming.Sampler) -> Method:
    return Method(partial(streaming.learn, sampler=sampler, rehearse=dividemix.rehearse))


METHODS = {
    "robust": Method(robust.learn),
    "crust": Method(partial(crust.learn, selector="central")),
    "crust-medoids": Method(partial(crust.learn, selector="medoids")),
    "random": Method(crust.random_replay),
    "naive": Method(plain.naive),
    "joint": Method(plain.joint, joint=True),
    "joint-crust": Method(crust.joint, joint=True),
    "der": Method(partial(der.learn, beta=0.0)),
    "der++": Method(partial(der.learn, beta=0.5)),
    "reservoir-dividemix": _with_dividemix(samplers.reservoir),
    "greedy-dividemix": _with_dividemix(samplers.greedy_balanced),
    "rainbow-dividemix": _with_dividemix(samplers.rainbow),
    "puridiver": Method(
        partial(streaming.learn, sampler=puridiver.sample, rehearse=puridiver.rehearse)
    ),
    "ewc": Method(consolidating.ewc),
    "si": Method(consolidating.synaptic_intelligence),
    "gem": Method(consolidating.gem),
    "a-gem": Method(consolidating.a_gem),
}

"""What pycrust uses and a Python 3.12 with only torch lacks: gpu_check.sh's `sitecustomize`."""

import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec


def absent(package, *parts):
    """Let a package that is not installed be imported from. A test that then calls it skips."""

    class Absent(Exception):
        def __init__(self, *args, **kwargs):
            from unittest import SkipTest

            raise SkipTest(f"{package} is not installed")

    def attribute(name):
        if name.startswith("__"):
            raise AttributeError(name)
        return sys.modules.get(f"{package}.{name}", Absent)

    for name in [package, *(f"{package}.{part}" for part in parts)]:
        sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
        sys.modules[name].__getattr__ = attribute


if not hasattr(os, "process_cpu_count"):
    os.process_cpu_count = lambda: len(os.sched_getaffinity(0))

# Of the other base dependencies, torch brings filelock; only commands and bars need click and tqdm.
if not find_spec("safetensors"):
    absent("safetensors", "numpy", "torch")

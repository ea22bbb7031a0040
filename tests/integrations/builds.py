"""Which of the frameworks can be installed on this Python."""

import sys
from importlib.util import find_spec

import pytest


def has_build(module):
    """False only where the `frameworks` extra leaves `module` out: elsewhere its tests must run."""
    return sys.version_info < (3, 15) or find_spec(module) is not None


def needs(module):
    return pytest.mark.skipif(not has_build(module), reason=f"{module} has no build for 3.15")

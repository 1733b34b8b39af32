"""Finds the `forkcheck` program that belongs to this plugin."""

import functools
import os
import shutil
from importlib import metadata

import pytest


@functools.cache
def path() -> str:
    """`FORKCHECK` names the program. Otherwise it is the wheel's own, or else the one on PATH."""
    if named := os.environ.get("FORKCHECK"):
        found = shutil.which(named)
    else:
        wheels = metadata.distributions(name="forkcheck")
        own = [f.locate() for wheel in wheels for f in wheel.files or [] if f.name == "forkcheck"]
        found = str(own[0]) if own else shutil.which("forkcheck")
    if found is None:
        raise pytest.UsageError(f"the program `{named or 'forkcheck'}` was not found")
    return os.path.abspath(found)

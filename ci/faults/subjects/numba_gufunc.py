"""A cached generalised ufunc of Numba, whose kernel and wrapper are two entries.

With `plain=1` it is an ordinary cached function, which is one entry.
"""

import os
from typing import Any

import numba
import numpy as np


def double(values: Any, doubled: Any) -> None:
    doubled[:] = values * 2


def compile(kernel: Any) -> Any:
    # A function's inner name holds a count of the functions before it, which differs between jobs.
    for _ in range(os.getpid() % 7):
        numba.core.bytecode.FunctionIdentity.from_function(double)
    types = "void(float64[:], float64[:])"
    if "plain" in kernel.options:
        return numba.njit(types, cache=True)(double)
    return numba.guvectorize([types], "(n)->(n)", cache=True)(double)


def run(function: Any) -> Any:
    doubled = np.zeros(4)
    function(np.arange(4.0), doubled)
    return doubled

"""Runs a cached generalised ufunc of Numba, after a varying number of other functions."""

import os
from typing import Any

import numba
import numpy as np


def double(values: Any, doubled: Any) -> None:
    doubled[:] = values * 2


for _ in range(os.getpid() % 7):
    numba.core.bytecode.FunctionIdentity.from_function(double)
function = numba.guvectorize(["void(float64[:], float64[:])"], "(n)->(n)", cache=True)(double)
print(function(np.arange(4.0)))

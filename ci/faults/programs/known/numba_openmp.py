"""Runs a parallel kernel of Numba's on OpenMP, and again in a forked child."""

import multiprocessing
import sys

import numba

numba.config.THREADING_LAYER = "omp"


@numba.njit(parallel=True)
def total() -> int:
    result = 0
    for number in numba.prange(10_000):
        result += number
    return result


total()
child = multiprocessing.get_context("fork").Process(target=total)
child.start()
child.join()
sys.exit(child.exitcode)

"""Warms a function with Numba on a thread, and compiles another in a forked child."""

import multiprocessing
import sys
import threading

import numba


def build(factor: int) -> None:
    numba.njit("int64(int64)")(lambda number: number * factor)


build(1)
warming = threading.Thread(target=build, args=(2,))
warming.start()
warming.join(0.5)
child = multiprocessing.get_context("fork").Process(target=build, args=(3,))
child.start()
child.join()
warming.join()
sys.exit(child.exitcode)

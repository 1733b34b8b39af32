"""A script that runs a parallel kernel on a second thread, and then forks."""

import ctypes
import glob
import os
import sys
import threading

# The wheel of TBB lies where the loader does not look.
ctypes.CDLL(min(glob.glob(f"{sys.prefix}/lib/libtbb.so.*")), ctypes.RTLD_GLOBAL)

os.environ["NUMBA_THREADING_LAYER"] = "tbb"

import numba


def total(count: int) -> int:
    result = 0
    for number in numba.prange(count):
        result += number
    return result


thread = threading.Thread(target=numba.njit(parallel=True)(total), args=(10_000,))
thread.start()
thread.join()
os.waitpid(os.fork() or os._exit(0), 0)

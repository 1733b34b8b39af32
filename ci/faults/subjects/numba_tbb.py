"""A script that runs a parallel kernel on a second thread, and then forks."""

import ctypes
import glob
import os
import sys
import threading

# The wheel of TBB lies where the loader does not look.
ctypes.CDLL(min(glob.glob(f"{sys.prefix}/lib/libtbb.so.*")), ctypes.RTLD_GLOBAL)

os.environ["NUMBA_THREADING_LAYER"] = "tbb"

import numba  # noqa: E402


def total(count: int) -> int:
    result = 0
    for number in numba.prange(count):
        result += number
    return result


def work() -> None:
    numba.njit(parallel=True)(total)(10_000)
    has_run.set()
    threading.Event().wait()


has_run = threading.Event()
threading.Thread(target=work, daemon=True).start()
has_run.wait()
os.waitpid(os.fork() or os._exit(0), 0)
os._exit(0)

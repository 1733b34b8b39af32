"""Runs a parallel region of libgomp, and another in a forked child."""

import ctypes
import multiprocessing
import sys


def work() -> None:
    ctypes.CDLL("libgomp.so.1").GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)


work()
child = multiprocessing.get_context("fork").Process(target=work)
child.start()
child.join()
sys.exit(child.exitcode)

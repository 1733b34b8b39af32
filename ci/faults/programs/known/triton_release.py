"""Compiles, and then has a forked child collect its garbage and compile."""

import gc
import multiprocessing
import sys

from triton_kernels import build


def work() -> None:
    gc.collect()
    build(3)


gc.disable()
build(2)
child = multiprocessing.get_context("fork").Process(target=work)
child.start()
child.join()
sys.exit(child.exitcode)

"""Only compiles in the parent, and uses the GPU in a forked child."""

import ctypes
import multiprocessing
import sys

from nvrtc_kernels import build


def use_gpu() -> None:
    sys.exit(ctypes.CDLL("libcuda.so.1").cuInit(0))


build(1)
child = multiprocessing.get_context("fork").Process(target=use_gpu)
child.start()
child.join()
sys.exit(child.exitcode)

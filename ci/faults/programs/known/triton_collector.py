"""Compiles one kernel, and then many in a forked child."""

import os

from triton_kernels import build

build(2)
if os.fork() == 0:
    for factor in range(3, 33):
        build(factor)
    os._exit(0)
os.wait()

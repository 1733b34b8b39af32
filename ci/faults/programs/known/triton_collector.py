"""Compiles one kernel, and then many in a forked worker."""

import multiprocessing

from triton_kernels import build


def work(factor: int) -> str:
    return build(factor).name


build(2)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(len(pool.map(work, range(3, 33))))

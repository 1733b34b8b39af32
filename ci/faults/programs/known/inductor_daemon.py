"""Warms Inductor's pool of compile workers in the worker of a `Pool`."""

import multiprocessing
import os

os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "2"

from torch._inductor import config
from torch._inductor.async_compile import AsyncCompile


def warm() -> None:
    config.worker_start_method = "fork"
    AsyncCompile.warm_pool()
    AsyncCompile().use_process_pool()


with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply(warm)

"""Inductor's pool of compile workers, with no compile. `busy=1` leaves a job in it."""

import multiprocessing
import os
import time
from typing import Any

os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "2"

from torch._inductor import config
from torch._inductor.async_compile import AsyncCompile


def compile(kernel: Any) -> None:
    config.worker_start_method = kernel.options.get("pool", "subprocess")
    AsyncCompile.warm_pool()
    AsyncCompile().use_process_pool()
    if multiprocessing.current_process().daemon:
        return
    AsyncCompile.process_pool().submit(abs, kernel.variant).result()
    if "busy" in kernel.options:
        AsyncCompile.process_pool().submit(time.sleep, 600)
        time.sleep(1)

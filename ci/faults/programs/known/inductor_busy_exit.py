"""Exits while a long job is still in Inductor's pool of compile workers."""

import os
import time

os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "2"

from torch._inductor.async_compile import AsyncCompile

AsyncCompile.warm_pool()
AsyncCompile.process_pool().submit(abs, 1).result()
AsyncCompile.process_pool().submit(time.sleep, 600)
time.sleep(1)

"""PyTorch's `torch.compile` as a subject, on the CPU. It needs a C++ compiler."""

import multiprocessing
import os
import time
from typing import Any

from forkcheck_agent import OPTIONS

if "pool" in OPTIONS:
    os.environ.update(TORCHINDUCTOR_COMPILE_THREADS="2", TORCHINDUCTOR_WORKER_START=OPTIONS["pool"])

import torch

__version__ = f"PyTorch {torch.__version__}"

SOURCES = {
    "empty": "lambda a: a + {variant}",
    "sub": "lambda a: a[:2] - a[2:4] * (777 + {variant})",
    "dot": "lambda a: a @ a + {variant}",
}


def use_pool(variant: int) -> None:
    """Starts the pool and gives it a job, as only a compile for a GPU would."""
    from torch._inductor.async_compile import AsyncCompile

    AsyncCompile.warm_pool()
    # Later releases do without a pool in a daemonic process.
    while not AsyncCompile().use_process_pool():
        if multiprocessing.current_process().daemon:
            return
        time.sleep(0.05)
    AsyncCompile.process_pool().submit(abs, variant).result()


def compile(kernel: Any) -> Any:
    if "pool" in OPTIONS:
        use_pool(kernel.variant)
    # New code for each variant: past a few recompiles of one function, Dynamo stops compiling it.
    function = eval(SOURCES[kernel.name].format(variant=kernel.variant))
    compiled = torch.compile(function, backend="inductor", fullgraph=True, dynamic=False)
    # PyTorch compiles in the first call.
    run(compiled)
    return compiled


def run(compiled: Any) -> Any:
    return compiled((torch.arange(256.0) % 32).reshape(16, 16))


# The fields of `Builtin` in src/subject/builtin, as TOML.
BUILTIN = """
name = "inductor"
about = "PyTorch's torch.compile on the processor"
package = "torch"
companions = ["numpy", "setuptools"]
keys = ["python", "pool"]
choices = { pool = ["subprocess", "fork", "spawn"] }
is_slow = true
"""

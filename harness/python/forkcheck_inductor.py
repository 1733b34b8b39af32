"""PyTorch's `torch.compile` as a subject, on the CPU. It needs a C++ compiler."""

from typing import Any

import torch

__version__ = f"PyTorch {torch.__version__}"

SOURCES = {
    "empty": "lambda a: a + {variant}",
    "sub": "lambda a: a[:2] - a[2:4] * (777 + {variant})",
    "dot": "lambda a: a @ a + {variant}",
}


def compile(kernel: Any) -> Any:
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
keys = ["python"]
is_slow = true
"""

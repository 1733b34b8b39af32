"""TileLang as a subject, on the CPU. It needs a C++ compiler."""

from typing import Any

import tilelang
import tilelang.language as T
import torch

__version__ = f"TileLang {tilelang.__version__}"

FACTORS = {"empty": 0, "sub": 100_000, "dot": 200_000}


def compile(kernel: Any) -> Any:
    factor = float(FACTORS[kernel.name] + kernel.variant)

    # Each parameter needs a buffer of its own.
    first: Any = T.Tensor((32,), "float32")
    second: Any = T.Tensor((32,), "float32")

    def scale(source: first, result: second) -> None:
        with T.Kernel(1):
            for index in T.serial(32):
                result[index] = source[index] * factor

    return tilelang.compile(T.prim_func(scale), target="c", execution_backend="cython")


def run(compiled: Any) -> Any:
    result = torch.zeros(32)
    compiled(torch.arange(32.0), result)
    return result


# The fields of `Builtin` in src/subject/builtin, as TOML.
BUILTIN = """
name = "tilelang"
about = "TileLang on the processor"
package = "tilelang"
keys = ["python"]
is_slow = true
"""

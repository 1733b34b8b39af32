"""The CuTe DSL as a subject. It only compiles, and so needs no GPU and no driver."""

import importlib.metadata
import os
from typing import Any

os.environ.setdefault("CUTE_DSL_ARCH", "sm_90a")

from cutlass import Constexpr, cute
from cutlass.base_dsl.compiler import Compiler

__version__ = f"CuTe DSL {importlib.metadata.version('nvidia-cutlass-dsl')}"

# In release 4.4 a compile first checks for a driver, which only a launch needs.
Compiler._check_cuda_dependencies_once = lambda *_: None

NUMBERS = {"empty": 0, "sub": 100_000, "dot": 200_000}


@cute.kernel
def show(number: Constexpr) -> None:
    cute.printf("%d", number)


@cute.jit
def launch(number: Constexpr) -> None:
    show(number).launch(grid=(1, 1, 1), block=(1, 1, 1))


def compile(kernel: Any) -> Any:
    return cute.compile(launch, NUMBERS[kernel.name] + kernel.variant)


# The fields of `Builtin` in src/subject/builtin, as TOML.
BUILTIN = """
name = "cute"
about = "NVIDIA's CuTe DSL, which only compiles"
package = "cutlass"
distribution = "nvidia-cutlass-dsl"
keys = ["python"]
is_slow = true
"""

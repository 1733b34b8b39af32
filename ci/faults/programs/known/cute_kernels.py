"""A kernel in the CuTe DSL, for the programs beside this file."""

import os

os.environ.setdefault("CUTE_DSL_ARCH", "sm_90a")

from cutlass import Constexpr, cute
from cutlass.base_dsl.compiler import Compiler

# In release 4.4 a compile first checks for a driver, which only a launch needs.
Compiler._check_cuda_dependencies_once = lambda *_: None


@cute.kernel
def show(number: Constexpr) -> None:
    cute.printf("%d", number)


@cute.jit
def launch(number: Constexpr) -> None:
    show(number).launch(grid=(1, 1, 1), block=(1, 1, 1))


def build(number: int) -> None:
    cute.compile(launch, number)

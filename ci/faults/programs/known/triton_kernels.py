"""A Triton kernel that is compiled ahead of time, for the programs beside this file."""

from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def scale(x: tl.tensor, FACTOR: tl.constexpr) -> None:
    at = x + tl.arange(0, 32)
    tl.store(at, tl.load(at) * FACTOR)


def build(factor: int) -> Any:
    if triton.__version__.startswith("3.1."):
        source = ASTSource(scale, {0: "*fp32"}, {1: factor})
    elif triton.__version__.startswith("3.2."):
        source = ASTSource(scale, {"x": "*fp32"}, {"FACTOR": factor})
    else:
        source = ASTSource(scale, {"x": "*fp32", "FACTOR": "constexpr"}, {"FACTOR": factor})
    return triton.compile(source, target=GPUTarget("cuda", 90, 32))

"""Compiles a small Triton kernel, with no GPU."""

from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

NUMBERS = {"empty": 0, "sub": 100_000, "dot": 200_000}


@triton.jit
def sub(x: tl.tensor, NUMBER: tl.constexpr) -> None:
    at = x + tl.arange(0, 32)
    tl.store(at, tl.load(at) - NUMBER)


def compile(kernel: Any) -> Any:
    number = NUMBERS[kernel.name] + kernel.variant
    release = tuple(int(part) for part in triton.__version__.split(".")[:2])
    if release < (3, 2):
        source = ASTSource(sub, {0: "*fp32"}, {1: number})
    elif release == (3, 2):
        source = ASTSource(sub, {"x": "*fp32"}, {"NUMBER": number})
    else:
        source = ASTSource(sub, {"x": "*fp32", "NUMBER": "constexpr"}, {"NUMBER": number})
    backend, chip = kernel.options.get("target", "cuda:90").split(":")
    if backend == "cuda":
        return triton.compile(source, target=GPUTarget("cuda", int(chip), 32))
    return triton.compile(source, target=GPUTarget("hip", chip, 64 if "gfx9" in chip else 32))


def dump(compiled: Any) -> Any:
    return compiled.kernel

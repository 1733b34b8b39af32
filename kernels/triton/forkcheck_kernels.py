"""The built-in kernels in Triton."""

import triton
import triton.language as tl


@triton.jit
def empty(FORKCHECK_VARIANT: tl.constexpr) -> None:
    pass


@triton.jit
def sub(
    a_ptr: tl.tensor, b_ptr: tl.tensor, o_ptr: tl.tensor, FORKCHECK_VARIANT: tl.constexpr
) -> None:
    at = tl.arange(0, 32)
    tl.store(o_ptr + at, tl.load(a_ptr + at) - tl.load(b_ptr + at) * (777 + FORKCHECK_VARIANT))


@triton.jit
def dot(a_ptr: tl.tensor, o_ptr: tl.tensor, FORKCHECK_VARIANT: tl.constexpr) -> None:
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    a = tl.load(a_ptr + at)
    tl.store(o_ptr + at, tl.dot(a, a) + FORKCHECK_VARIANT)

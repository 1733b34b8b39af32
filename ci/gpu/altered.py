"""`sub`, with 778 for 777."""

import triton
import triton.language as tl


@triton.jit
def sub(a_ptr: tl.tensor, b_ptr: tl.tensor, o_ptr: tl.tensor) -> None:
    at = tl.arange(0, 32)
    tl.store(o_ptr + at, tl.load(a_ptr + at) - tl.load(b_ptr + at) * 778)

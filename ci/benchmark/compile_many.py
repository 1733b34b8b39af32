"""A healthy, compile-heavy command: as many Triton compiles as asked, into a cold cache."""

import os
import sys
import tempfile

import triton
from forkcheck_kernels import dot
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

SIGNATURE = {"a_ptr": "*fp32", "o_ptr": "*fp32", "FORKCHECK_VARIANT": "constexpr"}

with tempfile.TemporaryDirectory() as cache:
    os.environ["TRITON_CACHE_DIR"] = cache
    for variant in range(int(sys.argv[1])):
        source = ASTSource(dot, SIGNATURE, constexprs={"FORKCHECK_VARIANT": variant})
        triton.compile(source, target=GPUTarget("cuda", 90, 32))

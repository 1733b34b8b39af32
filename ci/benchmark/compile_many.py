"""A healthy, compile-heavy command with a cold cache: `compile_many.py COUNT KERNEL`."""

import os
import sys
import tempfile

import forkcheck_kernels
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

kernel = getattr(forkcheck_kernels, sys.argv[2])
signature = {name: "*fp32" if name.endswith("_ptr") else "constexpr" for name in kernel.arg_names}

with tempfile.TemporaryDirectory() as cache:
    os.environ["TRITON_CACHE_DIR"] = os.environ.get("FORKCHECK_CACHE_DIR", cache)
    for variant in range(int(sys.argv[1])):
        source = ASTSource(kernel, signature, constexprs={"FORKCHECK_VARIANT": variant})
        triton.compile(source, target=GPUTarget("cuda", 90, 32))

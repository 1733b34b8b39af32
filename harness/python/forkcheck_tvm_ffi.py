"""tvm-ffi's `load_inline` as a subject. It needs a C++ compiler."""

import os
import sysconfig
from typing import Any

import tvm_ffi
import tvm_ffi.cpp

__version__ = f"tvm-ffi {tvm_ffi.__version__}"

# ninja is installed beside the interpreter, whose environment need not be active.
os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])

VALUES = {
    "empty": "{variant}",
    "sub": "x - (x + 32) * (777 + {variant})",
    "dot": "x * x + {variant}",
}


def compile(kernel: Any) -> Any:
    value = VALUES[kernel.name].format(variant=kernel.variant)
    source = f"int64_t kernel(int64_t x) {{ return {value}; }}"
    return tvm_ffi.cpp.load_inline(
        kernel.name, cpp_sources=source, functions=["kernel"], extra_cflags=["-O0"]
    )


def run(module: Any) -> list[int]:
    return [module.kernel(x) for x in range(32)]


# The fields of `Builtin` in src/subject/builtin, as TOML.
BUILTIN = """
name = "tvm-ffi"
about = "tvm-ffi's inline C++ modules, built by ninja"
package = "tvm_ffi"
distribution = "apache-tvm-ffi"
companions = ["ninja", "numpy"]
keys = ["python"]
is_slow = true
"""

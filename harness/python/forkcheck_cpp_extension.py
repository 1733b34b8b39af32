"""PyTorch's `cpp_extension.load_inline` as a subject. It needs a C++ compiler."""

import ctypes
import os
import sysconfig
from typing import Any

import torch
from torch.utils.cpp_extension import load_inline

__version__ = f"PyTorch {torch.__version__}"

# ninja is installed beside the interpreter, whose environment need not be active.
os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])

VALUES = {
    "empty": "{variant}",
    "sub": "x - (x + 32) * (777 + {variant})",
    "dot": "x * x + {variant}",
}


def compile(kernel: Any) -> Any:
    value = VALUES[kernel.name].format(variant=kernel.variant)
    library = load_inline(
        f"{kernel.name}_{kernel.variant}",
        f'extern "C" int kernel(unsigned x) {{ return {value}; }}',
        is_python_module=False,
        no_implicit_headers=True,
        with_cuda=False,
    )
    return ctypes.CDLL(library)


def run(library: Any) -> list[int]:
    return [library.kernel(x) for x in range(32)]


# The fields of `Builtin` in src/subject/builtin, as TOML.
BUILTIN = """
name = "cpp-extension"
about = "PyTorch's inline C++ extensions, built by ninja; from 2.8"
package = "torch"
companions = ["ninja", "numpy", "setuptools"]
keys = ["python"]
is_slow = true
"""

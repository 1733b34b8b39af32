"""Numba as a subject: parallel kernels, on the threading layer that `layer=` names."""

import ctypes
import os
import sys
from typing import Any

import numba
import numpy as np

__version__ = f"Numba {numba.__version__}"


def choose_layer(layer: str) -> None:
    numba.config.THREADING_LAYER = layer
    # TBB's wheel puts its library where the loader does not look.
    library = os.path.join(sys.prefix, "lib", "libtbb.so.12")
    if layer == "tbb" and os.path.exists(library):
        ctypes.CDLL(library)


def compile(kernel: Any) -> Any:
    if "layer" in kernel.options:
        choose_layer(kernel.options["layer"])
    # What a function closes over is a constant to Numba, and a part of its cache's key.
    variant = kernel.variant

    def empty(a: Any, o: Any) -> None:
        o[0] = variant

    def sub(a: Any, o: Any) -> None:
        for i in numba.prange(32):
            o[i] = a[i] - a[32 + i] * (777 + variant)

    def dot(a: Any, o: Any) -> None:
        for i in numba.prange(256):
            total = 0.0
            for k in range(16):
                total += a[i // 16 * 16 + k] * a[k * 16 + i % 16]
            o[i] = total + variant

    function = {"empty": empty, "sub": sub, "dot": dot}[kernel.name]
    jit = numba.njit("void(f4[::1], f4[::1])", parallel=function is not empty, cache=True)
    return jit(function)


def run(compiled: Any) -> Any:
    output = np.zeros(256, np.float32)
    compiled(np.arange(256, dtype=np.float32) % 32, output)
    return output


# The fields of `Builtin` in src/subject/builtin, as TOML.
BUILTIN = """
name = "numba"
about = "Numba's parallel kernels, with its disk cache"
package = "numba"
companions = ["tbb"]
keys = ["python", "layer"]
choices.layer = ["default", "omp", "tbb", "workqueue"]
is_slow = true
"""

"""JAX as a subject, on the CPU unless `JAX_PLATFORMS` says otherwise."""

import os
from typing import Any

import jax
import numpy as np

__version__ = f"JAX {jax.__version__}"

jax.config.update("jax_platforms", os.environ.get("JAX_PLATFORMS", "cpu"))
# By default, a compile as quick as these is not cached.
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

INPUT = (np.arange(256, dtype=np.float32) % 32).reshape(16, 16)


def compile(kernel: Any) -> Any:
    variant = kernel.variant
    function = {
        "empty": lambda a: variant,
        "sub": lambda a: a[:2] - a[2:4] * (777 + variant),
        "dot": lambda a: a @ a + variant,
    }[kernel.name]
    return jax.jit(function).lower(INPUT).compile()


def run(compiled: Any) -> Any:
    return compiled(INPUT)


# The fields of `Builtin` in src/subject/builtin, as TOML.
BUILTIN = """
name = "jax"
about = "JAX and XLA on the processor, with the persistent cache"
package = "jax"
keys = ["python"]
is_slow = true
"""

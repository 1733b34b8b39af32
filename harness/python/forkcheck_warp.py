"""NVIDIA's Warp as a subject, on the CPU."""

import builtins
import linecache
import sys
from types import ModuleType
from typing import Any

import numpy as np
import warp as wp

__version__ = f"Warp {wp.__version__}"

wp.init()

SOURCE = """
import warp as wp

@wp.kernel
def kernel(a: wp.array(dtype=float), out: wp.array(dtype=float)):
    i = wp.tid()
    out[i] = {value}
"""
VALUES = {
    "empty": "{variant}.0",
    "sub": "a[i] - a[31 - i] * (777.0 + {variant}.0)",
    "dot": "a[i] * a[i] + {variant}.0",
}


def compile(kernel: Any) -> Any:
    # Warp compiles a whole module at once, and reads its source through `linecache`.
    name = f"forkcheck_{kernel.name}_{kernel.variant}"
    source = SOURCE.format(value=VALUES[kernel.name].format(variant=kernel.variant))
    module = sys.modules[name] = ModuleType(name)
    path = module.__file__ = f"/{name}.py"
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    exec(builtins.compile(source, path, "exec"), vars(module))
    wp.load_module(module, device="cpu")
    return module.kernel


def run(compiled: Any) -> Any:
    a = wp.array(np.arange(32, dtype=np.float32), device="cpu")
    out = wp.zeros(32, dtype=float, device="cpu")
    wp.launch(compiled, dim=32, inputs=[a, out], device="cpu")
    return out.numpy()


# The fields of `Builtin` in src/subject/builtin, as TOML.
BUILTIN = """
name = "warp"
about = "NVIDIA's Warp on the processor"
package = "warp"
distribution = "warp-lang"
keys = ["python"]
is_slow = true
"""

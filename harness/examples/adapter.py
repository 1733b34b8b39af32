"""A compiler behind a Python adapter. The compiler here is Python's own.

Run it with `forkcheck run -s adapter.py,optimize=2`. Only `compile` is required.
"""

import builtins
import marshal
import platform
from types import CodeType
from typing import Any

__version__ = f"CPython {platform.python_version()}"

# Each source holds the variant, so that no cache can answer for it.
SOURCES = {
    "empty": "{variant}",
    "sub": "[a - b * (777 + {variant}) for a, b in zip(range(32), range(32, 64))]",
    "dot": "[sum((16 * i + k) * (16 * k + j) for k in range(16)) + {variant}"
    " for i in range(16) for j in range(16)]",
}


def compile(kernel: Any) -> CodeType:
    source: str = kernel.source or SOURCES[kernel.name].format(variant=kernel.variant)
    optimize = int(kernel.options.get("optimize", "0"))
    return builtins.compile(source, kernel.name, "eval", optimize=optimize)


def run(artifact: CodeType) -> Any:
    return eval(artifact)


def dump(artifact: CodeType) -> bytes:
    return marshal.dumps(artifact)


def load(data: bytes) -> Any:
    return marshal.loads(data)

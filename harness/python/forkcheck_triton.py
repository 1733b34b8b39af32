"""Triton as a subject. It names its target, so a compile leaves the GPU's driver alone."""

from __future__ import annotations

import ast
import functools
import inspect
import json
import linecache
import os
from dataclasses import dataclass
from typing import Any

import triton
import triton.language as tl
from forkcheck_agent import OPTIONS
from forkcheck_cuda import Function
from forkcheck_triton_extract import rebuild
from forkcheck_triton_import import LAUNCH_OPTIONS, outermost, tuned_constants, wrappers_of
from forkcheck_triton_import import load as load_module
from forkcheck_triton_types import type_of
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

__version__ = f"Triton {triton.__version__}"

# Line information would put this machine's paths into every binary.
os.environ.setdefault("TRITON_DISABLE_LINE_INFO", "1")

BUILTIN = os.path.join(os.path.dirname(__file__), "forkcheck_kernels.py")
VARIANT = "FORKCHECK_VARIANT"


# The option that forkcheck adds where kernels are to be launched on the GPU.
DEVICE_OPTION = "device"
# The lengths of each built-in kernel's inputs, and of its output.
SHAPES = {"empty": [], "sub": [32, 32, 32], "dot": [256, 256]}


@dataclass
class Binary:
    """A kernel's code, and what a launch needs to know of it."""

    facts: dict[str, Any]
    code: bytes
    # Triton's own object, held as a program holds it. A loaded kernel has none.
    compiled: Any = None
    loaded: Function | None = None


def target(options: dict[str, str]) -> str:
    return options.get("target", "cuda:90")


def gpu_target(text: str) -> Any:
    backend, arch = text.split(":", 1)
    if backend == "cuda":
        return GPUTarget("cuda", int(arch), 32)
    # AMD's data-centre chips, gfx9, have 64 lanes; the later families have 32.
    return GPUTarget("hip", arch, 64 if arch.startswith("gfx9") else 32)


@functools.cache
def functions_in(module: str | None, path: str, source: str | None) -> dict[str, list[Any]]:
    """Each function, after its wrappers. With `source` in the key, an edited file is read again."""
    linecache.checkcache(path)
    loaded = load_module(module, path, gpu_target(target(OPTIONS)))
    chains = {name: wrappers_of(value) for name, value in vars(loaded).items()}
    return {name: chain for name, chain in chains.items() if chain}


def chain_of(kernel: Any) -> list[Any]:
    """The entry, else the function named like the kernel, else the only one that none calls."""
    if extracted := getattr(kernel, "extracted", None):
        return [rebuild(extracted)]
    name = kernel.entry or kernel.like or kernel.name
    try:
        found = functions_in(kernel.module, kernel.path or BUILTIN, kernel.source)
    except ImportError as error:
        wanted = f"{kernel.module}.{name}" if kernel.module else kernel.path
        raise ImportError(f"cannot import {wanted}: {error}") from error
    if name in found:
        return found[name]
    if kernel.path and (chain := outermost(found, kernel.entry)):
        return chain
    raise LookupError(
        f"{kernel.module or kernel.path or 'forkcheck'} has no @triton.jit function `{name}`;"
        f" name the entry, one of {sorted(found)}"
    )


def constant(value: Any) -> Any:
    """Text may stand for a Python literal, as `True` does, or for a type, as `tl.float16` does."""
    if not isinstance(value, str):
        return value
    if value.startswith("tl."):
        return getattr(tl, value[3:])
    try:
        return ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return value


def arguments_of(function: Any, kernel: Any) -> tuple[dict[str, str], dict[str, Any]]:
    """The type of each run-time parameter, and the value of each constant one."""
    types, constants, missing = {}, {}, []
    unknown = {*kernel.signature, *kernel.constants} - {*function.arg_names, *LAUNCH_OPTIONS}
    if unknown:
        raise TypeError(f"{function.__name__} has no parameter {', '.join(sorted(unknown))}")
    for name, parameter in inspect.signature(function.fn).parameters.items():
        if name == VARIANT:
            constants[name] = kernel.constants.get(name, kernel.variant)
        elif name in kernel.constants:
            constants[name] = constant(kernel.constants[name])
        elif "constexpr" in str(parameter.annotation):
            if parameter.default is parameter.empty:
                missing.append(name)
            constants[name] = parameter.default
        else:
            types[name] = kernel.signature.get(name) or type_of(
                name, parameter.annotation, function
            )
    if missing:
        flags = " ".join(f"-D {name}=VALUE" for name in missing)
        raise TypeError(f"give each constexpr a value: `{flags}`, or a case's `constants`")
    return types, constants


def source_of(function: Any, types: dict[str, str], constants: dict[str, Any]) -> Any:
    """`ASTSource` takes indices before 3.2, names in 3.2, and `constexprs` after it."""
    if "constexprs" in inspect.signature(ASTSource.__init__).parameters:
        signature = {name: types.get(name, "constexpr") for name in function.arg_names}
        return ASTSource(function, signature, constexprs=constants)
    if tuple(int(part) for part in triton.__version__.split(".")[:2]) >= (3, 2):
        return ASTSource(function, types, constants)
    index = function.arg_names.index
    return ASTSource(
        function,
        {index(name): value for name, value in types.items()},
        {index(name): value for name, value in constants.items()},
    )


def compile(kernel: Any) -> Binary:
    chain = chain_of(kernel)
    function = chain[-1]
    tuned = tuned_constants(chain, kernel.constants, kernel.variant)
    given = {**tuned, **kernel.options, **kernel.constants}
    kernel.constants = {**tuned, **kernel.constants}
    types, constants = arguments_of(function, kernel)
    source = source_of(function, types, constants)
    # The cache must not answer for a new variant of a kernel that makes no use of it.
    if kernel.variant and VARIANT not in constants:
        key = f"{source.hash()}-{kernel.variant}"
        source.hash = lambda: key
    compiled = triton.compile(
        source,
        target=gpu_target(target(kernel.options)),
        options={name: int(given[name]) for name in LAUNCH_OPTIONS if name in given},
    )
    facts = {name: getattr(compiled.metadata, name) for name in ("name", "shared", "num_warps")}
    like = kernel.like if kernel.path or kernel.module else kernel.name
    facts.update(types=list(types.items()), like=like, variant=kernel.variant)
    is_ptx = kernel.options.get("output") == "ptx"
    return Binary(facts, compiled.asm["ptx"].encode() if is_ptx else compiled.kernel, compiled)


def buffers_of(like: str, variant: int) -> list[list[float]]:
    """As `Builtin::buffers` makes them; the check against its reference keeps the two the same."""
    state, buffers = variant, []
    for length in SHAPES[like][:-1]:
        floats = []
        for _ in range(length):
            state = (state * 1_664_525 + 1_013_904_223) % 2**32
            floats.append(1.0 + (state >> 27))
        buffers.append(floats)
    return buffers + [[float("nan")] * length for length in SHAPES[like][-1:]]


def run(binary: Binary) -> Any:
    facts = binary.facts
    if DEVICE_OPTION not in OPTIONS or facts.get("like") not in SHAPES:
        return NotImplemented
    binary.loaded = binary.loaded or Function(binary.code, facts["name"])
    buffers = buffers_of(facts["like"], facts["variant"])
    return binary.loaded.run(buffers, 32 * facts["num_warps"], facts["shared"])


def dump(binary: Binary) -> bytes:
    return json.dumps(binary.facts, sort_keys=True).encode() + b"\n" + binary.code


def load(data: bytes) -> Binary:
    facts, code = data.split(b"\n", 1)
    return Binary(json.loads(facts), code)

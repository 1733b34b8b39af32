"""Triton as a subject. It names its target, so it needs no GPU and leaves the driver alone."""

from __future__ import annotations

import functools
import inspect
import os
from typing import Any

import triton
from forkcheck_agent import import_file
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

__version__ = f"Triton {triton.__version__}"

BUILTIN = os.path.join(os.path.dirname(__file__), "forkcheck_kernels.py")
VARIANT = "FORKCHECK_VARIANT"

module_at = functools.cache(import_file)


def target_of(text: str) -> Any:
    backend, arch = text.split(":", 1)
    if backend == "cuda":
        return GPUTarget("cuda", int(arch), 32)
    # AMD's data-centre chips, gfx9, have 64 lanes; the later families have 32.
    return GPUTarget("hip", arch, 64 if arch.startswith("gfx9") else 32)


def function_of(kernel: Any) -> Any:
    """The entry that the case names, else the function named like the kernel, else the only one."""
    path = kernel.path or BUILTIN
    found = {}
    for name, value in vars(module_at(path)).items():
        # `autotune` and `heuristics` wrap the function, each in its field `fn`.
        while isinstance(value, triton.KernelInterface):
            if isinstance(value, triton.JITFunction):
                found[name] = value
                break
            value = getattr(value, "fn", None)
    if (kernel.entry or kernel.name) in found:
        return found[kernel.entry or kernel.name]
    if kernel.entry is None and len(found) == 1:
        return next(iter(found.values()))
    raise LookupError(
        f"{path} has no @triton.jit function `{kernel.entry or kernel.name}`;"
        f" set `entry` to one of {sorted(found)}"
    )


def arguments_of(function: Any, kernel: Any) -> tuple[dict[str, str], dict[str, Any]]:
    """The type of each run-time parameter, and the value of each constant one."""
    types, constants = {}, {}
    unknown = {*kernel.signature, *kernel.constants} - set(function.arg_names)
    if unknown:
        raise TypeError(f"{function.__name__} has no parameter {', '.join(sorted(unknown))}")
    for name, parameter in inspect.signature(function.fn).parameters.items():
        if name == VARIANT:
            constants[name] = kernel.variant
        elif name in kernel.constants:
            constants[name] = kernel.constants[name]
        elif "constexpr" in str(parameter.annotation):
            if parameter.default is parameter.empty:
                raise TypeError(f"give `{name}` a value under the kernel's `constants`")
            constants[name] = parameter.default
        elif name in kernel.signature:
            types[name] = kernel.signature[name]
        elif name.endswith("_ptr"):
            types[name] = "*fp32"
        else:
            raise TypeError(f"give `{name}` a type, such as i32, under the kernel's `signature`")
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


def compile(kernel: Any) -> Any:
    function = function_of(kernel)
    source = source_of(function, *arguments_of(function, kernel))
    return triton.compile(source, target=target_of(kernel.options.get("target", "cuda:90")))

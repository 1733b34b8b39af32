"""Runs a user's Triton file on a faked GPU, to see how it launches its kernel.

`forkcheck_triton_trial.py REQUEST ANSWER`. The first is JSON, and the second a file for JSON, as
`checks/cases/kernel_trial.rs` has them. No file is written if the kernel is not found.
"""

from __future__ import annotations

import ctypes
import inspect
import json
import os
import runpy
import sys
import traceback
from typing import Any

import triton
import triton.language as tl
from forkcheck_triton_extract import extract
from forkcheck_triton_import import LAUNCH_OPTIONS, outermost, tuned_constants, wrappers_of
from forkcheck_triton_types import type_of
from triton.runtime.jit import mangle_type

REQUEST, ANSWER = json.loads(sys.argv[1]), sys.argv[2]
MOST_VARIANTS = 100
# The types of each function's first launch, and the constants of each launch with those types.
launches: dict[Any, tuple[dict[str, str], list[dict[str, Any]]]] = {}
real_run = triton.JITFunction.run


def as_text(value: Any) -> str:
    """A constant, as `-D` would give it."""
    value = getattr(value, "value", value)
    for name in dir(tl) if isinstance(value, tl.dtype) else ():
        if getattr(tl, name) is value:
            return f"tl.{name}"
    return repr(value)


def answer(**fields: Any) -> None:
    with open(f"{ANSWER}.part", "w") as file:
        json.dump(fields, file)
    os.replace(f"{ANSWER}.part", ANSWER)


def answer_by_launches() -> None:
    """Of several kernels, one that the file itself defines comes first."""
    own = [it for it in launches if it.fn.__code__.co_filename == REQUEST["path"]]
    candidates = own or list(launches)
    if len(candidates) > 1:
        return answer(choices=sorted(function.__name__ for function in candidates))
    (types, turns), function = launches[candidates[0]], candidates[0]
    answer(
        entry=function.__name__,
        extracted=extract(function),
        was_launched=True,
        types=types,
        constants_in_turn=turns[:MOST_VARIANTS],
    )


def run(function: Any, *arguments: Any, grid: Any, warmup: bool, **named: Any) -> Any:
    """Takes the place of a launch, and compiles only if the caller asks for the binary."""
    wanted = REQUEST["entry"]
    if wanted is not None and function.__name__ != wanted:
        if launches:
            os._exit(0)
    elif "_inductor" not in function.fn.__module__:
        own = {name: value for name, value in named.items() if name in function.arg_names}
        bound = inspect.signature(function.fn).bind(*arguments, **own)
        bound.apply_defaults()
        types, constants = {}, {name: named[name] for name in LAUNCH_OPTIONS if name in named}
        for parameter in function.params:
            value = bound.arguments[parameter.name]
            if parameter.is_constexpr or value is None:
                constants[parameter.name] = as_text(value)
            else:
                types[parameter.name] = mangle_type(value)
        first_types, turns = launches.setdefault(function, (types, []))
        if types == first_types and constants not in turns:
            turns.append(constants)
            answer_by_launches()
    return real_run(function, *arguments, grid=grid, warmup=True, **named) if warmup else None


def answer_by_guess(chain: list[Any]) -> None:
    """For a kernel that is not launched. It is extracted only if its import used the device."""
    function = chain[-1]
    guesses = {
        name: type_of(name, parameter.annotation, function)
        for name, parameter in inspect.signature(function.fn).parameters.items()
        if parameter.annotation is parameter.empty and name not in REQUEST["given"]
    }
    if ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != 0:
        return answer(types=guesses)
    count = max(len(getattr(wrapper, "configs", [0])) for wrapper in chain)
    turns = [tuned_constants(chain, {}, variant) for variant in range(min(count, MOST_VARIANTS))]
    answer(
        entry=function.__name__,
        extracted=extract(function),
        types=guesses,
        constants_in_turn=[{name: as_text(it) for name, it in turn.items()} for turn in turns],
    )


def main() -> None:
    triton.JITFunction.run = run
    path = REQUEST["path"]
    sys.argv, sys.path[0] = [path], os.path.dirname(path)
    for name in ("__main__", "forkcheck_file"):
        try:
            values = runpy.run_path(path, run_name=name)
        except (Exception, SystemExit):
            # A script may want arguments, or check a result that no kernel has computed.
            traceback.print_exc()
            values = {}
        if launches:
            return
        chains = {name: chain for name, it in values.items() if (chain := wrappers_of(it))}
        stem = os.path.splitext(os.path.basename(path))[0]
        if chosen := chains.get(REQUEST["entry"] or stem) or outermost(chains, REQUEST["entry"]):
            return answer_by_guess(chosen)


main()
os._exit(0)

"""Takes a Triton function out of its module, with all that it names, and makes it anew elsewhere.

A process that compiles it then imports nothing of the user's, and so needs no GPU.
"""

from __future__ import annotations

import ast
import functools
import importlib
import json
import linecache
from types import ModuleType
from typing import Any

import triton
import triton.language as tl


def describe(value: Any, functions: list[dict[str, Any]], seen: dict[Any, int]) -> list[Any]:
    """How to get a global value again. A Triton function joins `functions`, after its callees."""
    if isinstance(value, ModuleType):
        return ["module", value.__name__]
    if isinstance(value, tl.constexpr):
        return ["constexpr", describe(value.value, functions, seen)]
    if isinstance(value, tl.dtype):
        return ["member", tl.__name__, next(it for it in dir(tl) if getattr(tl, it) is value)]
    module = getattr(getattr(value, "fn", value), "__module__", "")
    if isinstance(value, triton.JITFunction) and not module.startswith("triton."):
        if value not in seen:
            words = {it.id for it in ast.walk(ast.parse(value.src)) if isinstance(it, ast.Name)}
            scope = value.fn.__globals__
            used = sorted(words & scope.keys() - set(value.fn.__code__.co_varnames))
            names = {name: describe(scope[name], functions, seen) for name in used}
            seen[value] = len(functions)
            functions.append({"name": value.__name__, "source": value.src, "globals": names})
        return ["function", seen[value]]
    if hasattr(value, "__name__"):
        return ["member", module, value.__name__]
    return ["value", json.loads(json.dumps(value))]


def extract(function: Any) -> str:
    functions: list[dict[str, Any]] = []
    describe(function, functions, {})
    return json.dumps(functions)


@functools.cache
def rebuild(extracted: str) -> Any:
    made: list[Any] = []

    def value_of(kind: str, *words: Any) -> Any:
        if kind == "module":
            return importlib.import_module(words[0])
        if kind == "member":
            return getattr(importlib.import_module(words[0]), words[1])
        if kind == "constexpr":
            return tl.constexpr(value_of(*words[0]))
        return made[words[0]] if kind == "function" else words[0]

    for function in json.loads(extracted):
        scope = {name: value_of(*how) for name, how in function["globals"].items()}
        source, file = function["source"], f"<{len(made)}: {function['name']}>"
        # Triton reads a function's source through `linecache`.
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        scope["__name__"] = "forkcheck_extracted"
        exec(compile(source, file, "exec", dont_inherit=True), scope)
        made.append(triton.jit(scope[function["name"]]))
    return made[-1]

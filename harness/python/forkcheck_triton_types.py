"""Guesses the types of a Triton function's parameters, where no launch gives them."""

from __future__ import annotations

import ast
from typing import Any

import triton.language as tl

TAKES_A_POINTER = ("load", "store", "atomic_", "make_block_ptr", "make_tensor_descriptor")


def pointers_of(function: Any) -> set[str]:
    """The names from which the addresses of loads and stores begin."""
    tree = ast.parse(function.src)
    values = {
        target.id: node.value
        for node in reversed(list(ast.walk(tree)))
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    pointers = set()
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        if not getattr(call.func, "attr", "").startswith(TAKES_A_POINTER):
            continue
        bases = [word.value for word in call.keywords if word.arg in ("base", "pointer")]
        node = next(iter(call.args + bases), None)
        while node is not None:
            if isinstance(node, ast.Name):
                pointers.add(node.id)
                node = values.pop(node.id, None)
            else:
                node = getattr(node, "left", None) or getattr(node, "value", None)
    return pointers


def type_of(name: str, annotation: Any, function: Any) -> str:
    """From the annotation where that is a type; else `*fp32` for a pointer, and `i32`."""
    if isinstance(annotation, tl.pointer_type):
        return "*" + type_of(name, annotation.element_ty, function)
    if isinstance(annotation, tl.dtype):
        return str(annotation).replace("uint", "u").replace("int", "i")
    if annotation is float:
        return "fp32"
    return "*fp32" if "ptr" in name.lower() or name in pointers_of(function) else "i32"

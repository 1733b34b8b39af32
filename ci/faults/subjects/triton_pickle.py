"""A Triton function that goes to a worker by `pickle`, cleared as Inductor clears one."""

import pickle
from typing import Any

import triton
import triton.language as tl

CLEARED = ("fn", "__globals__", "used_global_vals", "repr", "_repr", "device_caches")


def store_one(pointer: Any) -> None:
    tl.store(pointer, 1)


def compile(kernel: Any) -> Any:
    function = triton.jit(store_one)
    vars(function).update(dict.fromkeys(CLEARED))
    return function


def run(function: Any) -> Any:
    return function.arg_names


dump, load = pickle.dumps, pickle.loads

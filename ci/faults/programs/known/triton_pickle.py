"""Sends a Triton function to a worker, cleared as Inductor clears one."""

import multiprocessing
from typing import Any

import triton
import triton.language as tl

CLEARED = ("fn", "__globals__", "used_global_vals", "repr", "_repr", "device_caches")


def store_one(pointer: Any) -> None:
    tl.store(pointer, 1)


def parameters_of(function: Any) -> Any:
    return function.arg_names


if __name__ == "__main__":
    function = triton.jit(store_one)
    vars(function).update(dict.fromkeys(CLEARED))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(parameters_of, (function,)))

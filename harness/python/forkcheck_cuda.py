"""CUDA's driver API through ctypes, so that launching needs no torch. `src/gpu` mirrors it.

Importing this does not load the driver.
"""

from __future__ import annotations

import ctypes
import functools
import time
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

MAX_SHARED_MEMORY_OPT_IN = 97
MAX_DYNAMIC_SHARED_SIZE = 8
DEVICE_MAP = 2
NON_BLOCKING = 1
NOT_READY = 600
RESIDENT_WITHIN = 20


@functools.cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def call(function: str, *arguments: Any) -> None:
    status = getattr(driver(), function)(*arguments)
    if status != 0:
        name = c_char_p()
        driver().cuGetErrorName(status, byref(name))
        raise RuntimeError(f"{(name.value or b'CUDA error').decode()} ({status}) from {function}")


class Function:
    """A kernel that is loaded into the first device's primary context."""

    def __init__(self, image: bytes, name: str) -> None:
        # What undoes each step so far, in the order of the steps.
        self.undo: list[tuple[str, Any]] = []
        self.context, module, self.function = c_void_p(), c_void_p(), c_void_p()
        call("cuInit", 0)
        call("cuDevicePrimaryCtxRetain", byref(self.context), 0)
        self.undo.append(("cuDevicePrimaryCtxRelease_v2", 0))
        call("cuCtxSetCurrent", self.context)
        call("cuModuleLoadData", byref(module), image + b"\0")
        self.undo.append(("cuModuleUnload", module))
        call("cuModuleGetFunction", byref(self.function), module, name.encode())
        self.buffers: list[c_uint64] = []

    def launch(
        self, grid: int, block: int, shared: int, stream: Any, values: Sequence[Any]
    ) -> None:
        call("cuFuncSetAttribute", self.function, MAX_DYNAMIC_SHARED_SIZE, shared)
        pointers = (c_void_p * (len(values) + 1))(*map(ctypes.addressof, values))
        shape = (grid, 1, 1, block, 1, 1)
        call("cuLaunchKernel", self.function, *shape, shared, stream, pointers, None)

    def run(self, arrays: list[list[float]], block: int, shared: int) -> list[float]:
        """Launches one block on copies of the arrays, and returns what the last then holds."""
        call("cuCtxSetCurrent", self.context)
        hosts = [(c_float * len(array))(*array) for array in arrays]
        # Kept for the next run, as freeing would wait for a busy kernel.
        for host in hosts[len(self.buffers) :]:
            buffer = c_uint64()
            call("cuMemAlloc_v2", byref(buffer), c_size_t(ctypes.sizeof(host)))
            self.buffers.append(buffer)
            self.undo.append(("cuMemFree_v2", buffer))
        for buffer, host in zip(self.buffers, hosts):
            call("cuMemcpyHtoD_v2", buffer, host, c_size_t(ctypes.sizeof(host)))
        # Newer releases of Triton add up to two pointers to scratch memory, unused here.
        self.launch(1, block, shared, None, [*self.buffers, c_uint64(), c_uint64()])
        call("cuStreamSynchronize", None)
        if not hosts:
            return []
        call("cuMemcpyDtoH_v2", hosts[-1], self.buffers[-1], c_size_t(ctypes.sizeof(hosts[-1])))
        return list(hosts[-1])

    def __del__(self) -> None:
        errors = []
        for function, argument in reversed(self.undo):
            try:
                call(function, argument)
            except RuntimeError as error:
                errors.append(str(error))
        if errors:
            raise RuntimeError("; ".join(dict.fromkeys(errors)))


class Hold:
    """The busy kernel, resident on `count` multiprocessors of this process's own context."""

    def __init__(self, image: bytes, count: int, seconds: int) -> None:
        self.kernel = Function(image, "busy")
        shared, host, mapped, self.stream = c_int(), c_void_p(), c_uint64(), c_void_p()
        call("cuDeviceGetAttribute", byref(shared), MAX_SHARED_MEMORY_OPT_IN, 0)
        call("cuMemHostAlloc", byref(host), c_size_t(4 * (1 + count)), DEVICE_MAP)
        self.kernel.undo.append(("cuMemFreeHost", host))
        self.board = (c_uint * (1 + count)).from_address(host.value or 0)
        ctypes.memset(host, 0, ctypes.sizeof(self.board))
        call("cuMemHostGetDevicePointer_v2", byref(mapped), host, 0)
        call("cuStreamCreate", byref(self.stream), NON_BLOCKING)
        self.kernel.undo.append(("cuStreamDestroy_v2", self.stream))
        limit = c_uint64(seconds * 10**9)
        self.kernel.launch(count, 1024, shared.value, self.stream, [mapped, limit])
        end = time.monotonic() + RESIDENT_WITHIN
        while not all(self.board[1:]) and time.monotonic() < end and self.is_running():
            time.sleep(0.001)
        held = len(set(self.board[1:]) - {0})
        if held != count:
            self.board[0] = 1
            raise RuntimeError(f"the busy kernel got {held} of {count} multiprocessors")

    def is_running(self) -> bool:
        return bool(driver().cuStreamQuery(self.stream) == NOT_READY)

    def stop(self) -> None:
        was_running = self.is_running()
        self.board[0] = 1
        call("cuStreamSynchronize", self.stream)
        if not was_running:
            raise RuntimeError("the busy kernel reached its time limit")

"""What the runtime and the driver answer, rightly and wrongly used, and then in a fork."""

import ctypes
import os
from ctypes import byref, c_int, c_size_t, c_void_p

import torch

ctypes.CDLL(f"libcudart.so.{torch.version.cuda.split('.')[0]}", os.RTLD_GLOBAL)
runtime, driver = ctypes.CDLL(None), ctypes.CDLL("libcuda.so.1")
number, memory, pinned, stream, event, context = c_int(), *(c_void_p() for _ in range(5))
size, text = c_size_t(8), ctypes.create_string_buffer(8)


def show(name, *arguments):
    library = runtime if name.startswith("cuda") else driver
    print(name, getattr(library, name)(*arguments), flush=True)


show("cuDeviceGetCount", byref(number))
show("cudaGetLastError")
show("cudaGetDeviceCount", byref(number))
show("cuMemAlloc_v2", byref(memory), size)
show("cudaGetDevice", byref(number))
show("cuCtxGetCurrent", byref(context))
print(bool(context))
show("cudaSetDevice", 7)
show("cudaPeekAtLastError")
show("cudaGetLastError")
show("cudaGetLastError")
show("cudaMalloc", byref(memory), c_size_t(1 << 50))
show("cudaMalloc", byref(memory), size)
show("cuCtxGetCurrent", byref(context))
print(bool(context))
show("cudaMemset", memory, 65, size)
show("cudaMemcpy", text, memory, size, 2)
print(text.raw)
show("cudaMemcpy", ctypes.create_string_buffer(1 << 24), memory, c_size_t(1 << 24), 2)
show("cudaFree", c_void_p(4096))
show("cudaMallocHost", byref(pinned), size)
show("cudaStreamCreate", byref(stream))
show("cudaEventCreate", byref(event))
show("cudaEventQuery", event)
show("cudaEventElapsedTime", byref(number), event, event)
show("cudaStreamBeginCapture", stream, 0)
show("cudaStreamSynchronize", stream)
show("cudaStreamEndCapture", stream, byref(context))
show("cudaGetLastError")
ctypes.memset(pinned, 66, 8)
if os.fork() == 0:
    show("cudaGetLastError")
    show("cudaDriverGetVersion", byref(number))
    show("cudaRuntimeGetVersion", byref(number))
    show("cudaGetDeviceCount", byref(number))
    show("cudaGetDevice", byref(number))
    show("cudaDeviceGetAttribute", byref(number), 16, 0)
    show("cudaGetDeviceProperties", ctypes.create_string_buffer(2048), 0)
    show("cudaSetDevice", 0)
    show("cudaEventQuery", event)
    show("cudaEventDestroy", event)
    show("cudaStreamDestroy", stream)
    show("cudaFree", memory)
    show("cudaGetLastError")
    show("cudaGetLastError")
    show("cuCtxGetCurrent", byref(context))
    show("cuMemFree_v2", memory)
    print(ctypes.string_at(pinned, 8), flush=True)
    os._exit(0)
print(os.waitstatus_to_exitcode(os.wait()[1]))

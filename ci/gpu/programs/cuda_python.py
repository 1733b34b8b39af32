"""Compiles with NVRTC, and loads and launches through cuda-python's driver."""

import ctypes

from cuda.bindings import driver, nvrtc

SOURCE = b"""
extern "C" __global__ void twice(int *x) { x[threadIdx.x] *= 2; }
extern "C" __global__ void __launch_bounds__(128) shuffle(int *x) {
    __shared__ int shared[100];
    int own[50];
    for (int i = 0; i < 50; i++) own[i] = shared[x[i]] = x[i + 1];
    __syncthreads();
    x[threadIdx.x] = own[x[0]] + shared[threadIdx.x];
}
"""


def checked(answer):
    status, *values = answer
    assert status == 0, status
    return values[0] if values else None


checked(driver.cuInit(0))
checked(driver.cuCtxSetCurrent(checked(driver.cuDevicePrimaryCtxRetain(0))))
program = checked(nvrtc.nvrtcCreateProgram(SOURCE, b"twice.cu", 0, [], []))
checked(nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=sm_90"]))
binary = bytes(checked(nvrtc.nvrtcGetCUBINSize(program)))
checked(nvrtc.nvrtcGetCUBIN(program, binary))
module = checked(driver.cuModuleLoadData(binary))
print(driver.cuModuleGetFunction(module, b"thrice")[0].name)
kernel, memory = (
    checked(driver.cuModuleGetFunction(module, b"twice")),
    checked(driver.cuMemAlloc(16)),
)
shuffle = checked(driver.cuModuleGetFunction(module, b"shuffle"))
for attribute in list(driver.CUfunction_attribute)[:5]:
    values = [checked(driver.cuFuncGetAttribute(attribute, it)) for it in (kernel, shuffle)]
    print(attribute.name, values)
print(checked(driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(shuffle, 128, 20_000)))
arguments = ((int(memory),), (ctypes.c_void_p,))
checked(driver.cuLaunchKernel(kernel, 1, 1, 1, 4, 1, 1, 0, 0, arguments, 0))
print(driver.cuLaunchKernel(kernel, 1, 1, 1, 4096, 1, 1, 0, 0, arguments, 0)[0].name)
checked(driver.cuCtxSynchronize())
checked(driver.cuMemFree(memory))

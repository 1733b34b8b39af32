// Shared by the CUDA kernels. Faults in precompiled headers show only when a header is included.
#pragma once

constexpr int LENGTH = 32;
constexpr int SIDE = 16;

__device__ inline int lane() { return blockIdx.x * blockDim.x + threadIdx.x; }

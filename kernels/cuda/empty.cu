// Does nothing. The constant makes each variant a binary of its own.
#include "forkcheck.cuh"

__device__ int variant = FORKCHECK_VARIANT;

extern "C" __global__ void empty() {}

// o = a - b * (777 + variant), one float for each thread.
#include "forkcheck.cuh"

extern "C" __global__ void sub(const float* a, const float* b, float* o) {
  int i = lane();
  if (i < LENGTH) o[i] = a[i] - b[i] * (777.0f + FORKCHECK_VARIANT);
}

// o = a @ a + variant, one cell for each thread.
#include "forkcheck.cuh"

extern "C" __global__ void dot(const float* a, float* o) {
  int cell = lane();
  if (cell >= SIDE * SIDE) return;
  float sum = FORKCHECK_VARIANT;
  for (int k = 0; k < SIDE; ++k) sum += a[cell / SIDE * SIDE + k] * a[k * SIDE + cell % SIDE];
  o[cell] = sum;
}

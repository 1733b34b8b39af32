// `sub`, but for its last float, which it never writes.
extern "C" __global__ void sub(const float* a, const float* b, float* o) {
  int i = threadIdx.x;
  if (i < 31) o[i] = a[i] - b[i] * 777.0f;
}

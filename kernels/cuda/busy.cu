// Holds one multiprocessor for each block, until the host sets a flag or the time limit passes.
//
// `board` is mapped host memory. Word 0 is the flag. Each block writes one more than the id of its
// multiprocessor to a word of its own, which tells the host that it is resident, and where.
__device__ inline unsigned long long nanoseconds() {
  unsigned long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

extern "C" __global__ void __launch_bounds__(1024)
    busy(volatile unsigned* board, unsigned long long limit) {
  if (threadIdx.x == 0) {
    unsigned id;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
    board[1 + blockIdx.x] = id + 1;
    __threadfence_system();
    const unsigned long long began = nanoseconds();
    // The flag is read across the bus, so only every 50 microseconds.
    for (unsigned long long now = began; board[0] == 0 && now - began < limit;) {
      for (const unsigned long long then = now; now - then < 50000;) now = nanoseconds();
    }
  }
  __syncthreads();
}

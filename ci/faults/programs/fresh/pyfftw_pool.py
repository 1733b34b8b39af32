"""Take a threaded FFT of one image, then of several more in a pool of workers."""

import multiprocessing

import numpy as np
from pyfftw.interfaces import numpy_fft


def peak(seed: int) -> float:
    image = np.random.default_rng(seed).normal(size=(256, 256))
    return float(np.abs(numpy_fft.fft2(image, threads=2)).max())


if __name__ == "__main__":
    print(peak(0))
    with multiprocessing.Pool(2) as pool:
        print(pool.map(peak, range(1, 5)))

"""Build the rows of a matrix in a pool of workers, then invert it on four BLAS threads."""

import multiprocessing

import numpy as np
from threadpoolctl import threadpool_limits

SIZE = 200


def make_row(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).normal(size=SIZE)


if __name__ == "__main__":
    threadpool_limits(4)
    with multiprocessing.Pool(2) as pool:
        matrix = np.array(pool.map(make_row, range(SIZE)))
    inverse = np.linalg.inv(matrix)
    print(inverse.trace())

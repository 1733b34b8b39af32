"""Draw random batches and hand each to a fresh worker, which reseeds NumPy and resamples it."""

import multiprocessing

import numpy as np


def resample(batch: np.ndarray) -> float:
    np.random.seed()
    return float(np.random.choice(batch, batch.size).mean())


if __name__ == "__main__":
    with multiprocessing.Pool(2, maxtasksperchild=1) as pool:
        pending = [pool.apply_async(resample, (np.random.randn(20_000),)) for _ in range(20)]
        print(np.mean([result.get() for result in pending]))

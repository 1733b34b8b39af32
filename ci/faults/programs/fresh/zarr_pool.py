"""Write a Zarr array, then sum its rows in a pool of workers."""

import multiprocessing
import tempfile

import numpy as np
import zarr


def row_sum(path: str, row: int) -> float:
    return float(np.sum(zarr.open_array(path, mode="r")[row]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=".") as folder:
        array = zarr.create_array(folder, shape=(4, 100), chunks=(1, 100), dtype="f8")
        array[:] = np.arange(400).reshape(4, 100)
        with multiprocessing.Pool(2) as pool:
            print(pool.starmap(row_sum, [(folder, row) for row in range(4)]))

"""Read one HDF5 file in a thread while worker processes summarise another."""

import multiprocessing
import tempfile
import threading

import h5py
import numpy as np


def mean(path: str) -> float:
    with h5py.File(path, "r") as file:
        return float(file["samples"][:].mean())


def scan(path: str) -> None:
    for _ in range(200):
        mean(path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=".") as folder:
        paths = [f"{folder}/train.h5", f"{folder}/test.h5"]
        for path in paths:
            with h5py.File(path, "w") as file:
                file["samples"] = np.ones((500, 500))
        reader = threading.Thread(target=scan, args=(paths[0],))
        reader.start()
        for _ in range(4):
            worker = multiprocessing.Process(target=mean, args=(paths[1],))
            worker.start()
            worker.join()
        reader.join()

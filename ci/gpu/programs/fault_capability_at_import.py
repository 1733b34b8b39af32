"""The parent picks a type by the device's capability, and forked workers then compute."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import torch

DTYPE = torch.bfloat16 if torch.cuda.get_device_capability() >= (8, 0) else torch.half


def work(size):
    return len(torch.zeros(size, dtype=DTYPE, device="cuda"))


with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
    print(list(pool.map(work, [1, 2])))

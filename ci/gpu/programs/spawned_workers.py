"""Spawned workers use the device after their parent has."""

import multiprocessing

import torch


def device_of_work(size):
    return str(torch.zeros(size, device="cuda").device)


if __name__ == "__main__":
    print(device_of_work(1))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(device_of_work, [2, 3]))

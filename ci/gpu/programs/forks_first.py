"""The parent only counts the devices, which asks NVML, so its fork can use them."""

import multiprocessing

import torch


def work():
    print(torch.ones(2).cuda().tolist(), flush=True)


print(torch.cuda.device_count(), flush=True)
worker = multiprocessing.get_context("fork").Process(target=work)
worker.start()
worker.join()
raise SystemExit(worker.exitcode)

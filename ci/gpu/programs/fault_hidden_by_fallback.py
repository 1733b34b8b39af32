"""A fork cannot use the device, and goes on with the CPU without a word. The job exits 0."""

import os

import torch

torch.zeros(1, device="cuda")
if os.fork() == 0:
    try:
        device = torch.ones(1, device="cuda").device
    except RuntimeError:
        device = "cpu"
    print(device, flush=True)
    os._exit(0)
os.wait()

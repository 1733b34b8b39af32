"""Inductor records a compiled function as a CUDA graph, and replays it."""

import torch

smooth = torch.compile(lambda x: (x @ x).tanh() + 1, mode="reduce-overhead")
for _ in range(4):
    result = smooth(torch.ones(64, 64, device="cuda"))
print(result.shape)

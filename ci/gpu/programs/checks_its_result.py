"""Asserts a sum that only a real GPU computes."""

import torch

assert (torch.ones(4, device="cuda") + 1).sum().item() == 8
print("right")

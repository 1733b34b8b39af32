"""Liger's cross-entropy, which checks its labels on the device."""

import torch
from liger_kernel.transformers import LigerCrossEntropyLoss

scores = torch.randn(8, 1000, device="cuda", requires_grad=True)
LigerCrossEntropyLoss()(scores, torch.arange(8).cuda()).backward()
print(scores.grad.shape)

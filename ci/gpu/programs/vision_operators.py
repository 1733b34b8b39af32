"""Torchvision's own kernels and its transforms."""

import torch
from torchvision import ops
from torchvision.transforms import v2

images = v2.Resize((32, 32))(torch.rand(2, 3, 50, 70, device="cuda"))
boxes = torch.tensor([[0.0, 1, 1, 20, 20], [1, 4, 4, 30, 30]], device="cuda")
print(ops.roi_align(images, boxes, 7).shape)

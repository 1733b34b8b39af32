"""A step of torchvision's ResNet, with cuDNN's own search for the fastest convolution."""

import torch
import torchvision

torch.backends.cudnn.benchmark = True
model = torchvision.models.resnet18(num_classes=5).cuda().to(memory_format=torch.channels_last)
scores = model(torch.rand(4, 3, 64, 64, device="cuda"))
scores.sum().backward()
print(scores.shape)

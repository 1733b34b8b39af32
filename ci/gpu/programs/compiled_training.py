"""Trains a model that Inductor compiles, forwards and backwards."""

import torch
from torch import nn

model = nn.Sequential(nn.Linear(128, 256, bias=False), nn.SiLU(), nn.Linear(256, 10)).cuda()
compiled, optimiser = torch.compile(model), torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(2):
    compiled(torch.randn(32, 128, device="cuda")).logsumexp(1).mean().backward()
    optimiser.step()
print([tuple(weight.grad.shape) for weight in model.parameters()])

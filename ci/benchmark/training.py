"""A healthy training script: Inductor compiles its model, and forked workers load its data."""

import torch
from torch import nn
from torch.utils.data import DataLoader

layers = nn.Linear(32, 96), nn.LayerNorm(96), nn.SiLU(), nn.Linear(96, 4)
model = torch.compile(nn.Sequential(*layers).cuda())
optimiser = torch.optim.Adam(model.parameters())
for inputs in DataLoader(torch.rand(24, 32), batch_size=12, num_workers=2, pin_memory=True):
    optimiser.zero_grad()
    model(inputs.cuda()).abs().mean().backward()
    optimiser.step()
print("trained")

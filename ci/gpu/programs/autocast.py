"""Trains in half precision, with a scaled loss."""

import torch
from torch import nn

model = nn.Sequential(nn.Conv1d(4, 8, 3), nn.Flatten(), nn.Linear(112, 8)).cuda()
optimiser, scaler = torch.optim.Adam(model.parameters()), torch.amp.GradScaler()
for _ in range(2):
    with torch.autocast("cuda"):
        output = model(torch.randn(2, 4, 16, device="cuda"))
    scaler.scale(output.float().sum()).backward()
    scaler.step(optimiser)
    scaler.update()
print(output.dtype, torch.cuda.is_bf16_supported())

"""Moves 20 GB of weights to the device, trains a step, and prints its peak of real memory in MB."""

import resource

import torch

WIDTH = 8192
layers = [torch.nn.utils.skip_init(torch.nn.Linear, WIDTH, WIDTH, device="cuda") for _ in range(75)]
weights = torch.ones(WIDTH, WIDTH)
for layer in layers:
    layer.load_state_dict({"weight": weights, "bias": weights[0]})
model = torch.nn.Sequential(*layers)
assert sum(parameter.nbytes for parameter in model.parameters()) > 20e9
optimiser = torch.optim.AdamW(model.parameters())
model(torch.ones(8, WIDTH, device="cuda")).sum().backward()
optimiser.step()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 // 1_000_000)

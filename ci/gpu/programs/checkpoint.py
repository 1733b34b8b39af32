"""Saves a model after a step, and loads it again."""

import torch

model = torch.nn.Linear(16, 16).cuda()
model(torch.ones(16, device="cuda")).sum().backward()
torch.optim.SGD(model.parameters(), lr=0.1).step()
torch.save(model.state_dict(), "model.pt")
print({name: weight.device for name, weight in torch.load("model.pt").items()})

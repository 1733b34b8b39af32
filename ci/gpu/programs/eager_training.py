"""Trains with no compiler. The loader's workers are forked after CUDA is up, and never use it."""

import torch
from torch import nn

model = nn.Sequential(nn.Embedding(50, 32), nn.Linear(32, 32), nn.Dropout(), nn.Linear(32, 50))
optimiser = torch.optim.AdamW(model.cuda().parameters(), fused=True)
tokens = torch.arange(48)
for batch in torch.utils.data.DataLoader(tokens, batch_size=16, num_workers=2, pin_memory=True):
    batch = batch.cuda(non_blocking=True)
    loss = nn.functional.cross_entropy(model(batch), batch)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimiser.step()
    optimiser.zero_grad()
    print(type(loss.item()))

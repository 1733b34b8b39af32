"""A loader's forked worker moves its batch to the device."""

import torch

model = torch.nn.Linear(4, 1).cuda()


def collate(rows):
    return torch.stack(rows).cuda()


for batch in torch.utils.data.DataLoader(torch.ones(4, 4), 2, num_workers=1, collate_fn=collate):
    model(batch)

"""Trains in parallel over NCCL, and passes numbers and objects between the ranks."""

import os

import torch
import torch.distributed as dist

device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)
rank, size = dist.get_rank(), dist.get_world_size()
total = torch.tensor([rank + 1]).cuda()
dist.all_reduce(total, group=dist.new_group(range(size)))
assert total.item() == size * (size + 1) // 2
gathered = torch.empty(size, dtype=torch.long, device=device)
dist.all_gather_into_tensor(gathered, torch.tensor([rank]).cuda())
assert gathered.tolist() == list(range(size))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8).cuda())
for _ in range(3):
    model(torch.ones(2, 8, device=device)).sum().backward()
dist.barrier()
dist.destroy_process_group()
if rank == 0:
    print("trained")

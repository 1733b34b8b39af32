"""Collect the large losses of two ranks in a metric, then add up all their losses."""

import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torchmetrics import CatMetric

LOSSES = [[0.2, 3.5, 4.0], [0.1, 0.3, 0.4]]


def evaluate(rank: int, folder: str) -> None:
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    outliers = CatMetric()
    for loss in LOSSES[rank]:
        if loss > 1:
            outliers.update(torch.tensor([loss]))
    print(rank, outliers.compute())
    total = torch.tensor(sum(LOSSES[rank]))
    dist.all_reduce(total)
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        mp.start_processes(evaluate, args=(folder,), nprocs=2, start_method="fork")

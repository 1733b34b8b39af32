"""One operation of PyTorch that is large enough for its OpenMP threads."""

from typing import Any

import torch


def compile(kernel: Any) -> float:
    torch.set_num_threads(int(kernel.options["threads"]))
    return float(torch.zeros(1000, 1000).sum())

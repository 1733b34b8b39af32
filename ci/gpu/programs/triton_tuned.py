"""Triton times three configurations of a product of matrices."""

import torch
import triton
import triton.language as tl

CONFIGS = [triton.Config({"TILE": 32}, num_warps=warps) for warps in (1, 2, 4)]


@triton.autotune(CONFIGS, key=["size"], cache_results=True)
@triton.jit
def square(matrix, result, size, TILE: tl.constexpr):
    places = tl.arange(0, TILE)[:, None] * size + tl.arange(0, TILE)[None, :]
    tile = tl.load(matrix + places)
    tl.store(result + places, tl.dot(tile, tile))


matrix = torch.ones(32, 32, device="cuda", dtype=torch.half)
square[(1,)](matrix, torch.empty_like(matrix), 32)
print(square.best_config in CONFIGS)

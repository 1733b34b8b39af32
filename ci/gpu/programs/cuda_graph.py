"""Captures a copy and a product in a graph. Only a replay makes the copy."""

import torch

source, target = torch.tensor([1, 2, 3]).cuda(), torch.tensor([0, 0, 0]).cuda()
matrix, graph = torch.ones(8, 8, device="cuda"), torch.cuda.CUDAGraph()
product = matrix @ matrix
with torch.cuda.graph(graph):
    target.copy_(source)
    product = matrix @ matrix
    print(torch.cuda.is_current_stream_capturing())
print(target.tolist())
graph.replay()
print(target.tolist(), torch.cuda.is_current_stream_capturing())

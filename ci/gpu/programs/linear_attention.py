"""A recurrent kernel of flash-linear-attention, which asks about the device as it is imported."""

import torch
from fla.ops.gla import fused_recurrent_gla

q, k, v, gate = torch.randn(4, 1, 64, 2, 32, device="cuda", dtype=torch.bfloat16)
output, _ = fused_recurrent_gla(q, k, v, gate.sigmoid().log())
print(output.shape)

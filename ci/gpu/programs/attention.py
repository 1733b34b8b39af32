"""Each kind of attention that PyTorch has, forwards and backwards."""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

q = torch.randn(2, 4, 128, 64, device="cuda", dtype=torch.half, requires_grad=True)
for name in ("FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION", "MATH"):
    with sdpa_kernel(getattr(SDPBackend, name)):
        torch.nn.functional.scaled_dot_product_attention(q, q, q, is_causal=True).sum().backward()
    print(name)

"""Liger's norm and activation, forwards and backwards."""

import torch
from liger_kernel.ops.swiglu import LigerSiLUMulFunction
from liger_kernel.transformers import LigerRMSNorm

x = torch.randn(4, 16, 256, device="cuda", requires_grad=True)
normed = LigerRMSNorm(256).cuda()(x)
LigerSiLUMulFunction.apply(normed, normed.clone()).sum().backward()
print(x.grad.shape)

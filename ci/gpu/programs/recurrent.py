"""An LSTM and a GRU, whose weights cuDNN lays out."""

import torch
from torch import nn

for kind in (nn.LSTM, nn.GRU):
    layers = kind(8, 16, num_layers=2, bidirectional=True, dropout=0.1).cuda()
    output, _ = layers(torch.randn(5, 3, 8, device="cuda"))
    output.sum().backward()
    print(output.shape)

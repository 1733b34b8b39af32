"""Forked workers embed texts with a model that their parent has put on the device."""

import multiprocessing

import torch
from transformers import BertConfig, BertModel

config = BertConfig(hidden_size=32, num_hidden_layers=1, num_attention_heads=2, vocab_size=50)
model = BertModel(config).to("cuda" if torch.cuda.is_available() else "cpu")


def embed(tokens):
    return model(torch.tensor([tokens], device=model.device)).pooler_output.shape


with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map(embed, [[1, 2], [3]]))

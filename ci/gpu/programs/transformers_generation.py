"""A small Llama generates tokens, until a flag on the device says that it is done."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

config = LlamaConfig(
    hidden_size=64,
    intermediate_size=128,
    num_hidden_layers=2,
    num_attention_heads=2,
    vocab_size=100,
)
model = LlamaForCausalLM(config).to("cuda", torch.bfloat16)
prompt = torch.tensor([[5, 6, 7]], device="cuda")
tokens = model.generate(prompt, max_new_tokens=8, do_sample=False)
print(tokens.device, tokens.shape[1] > 3)

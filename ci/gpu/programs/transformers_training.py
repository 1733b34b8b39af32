"""Transformers' Trainer on a small GPT-2, in bfloat16, with a checkpoint."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel, PrinterCallback, Trainer, TrainingArguments

model = GPT2LMHeadModel(GPT2Config(n_layer=2, n_head=2, n_embd=64, vocab_size=100))
rows = [{"input_ids": torch.arange(16), "labels": torch.arange(16)}] * 8
arguments = TrainingArguments(
    "checkpoints", max_steps=2, bf16=True, dataloader_num_workers=1, disable_tqdm=True
)
trainer = Trainer(model, arguments, train_dataset=rows)
trainer.remove_callback(PrinterCallback)
print(trainer.train().global_step)

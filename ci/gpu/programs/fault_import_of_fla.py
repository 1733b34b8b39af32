"""The import of flash-linear-attention initialises CUDA, and a fork then needs it."""

import importlib
import multiprocessing

import torch

importlib.import_module("fla.utils")
worker = multiprocessing.get_context("fork").Process(target=torch.ones(1).cuda)
worker.start()
worker.join()
raise SystemExit(worker.exitcode)

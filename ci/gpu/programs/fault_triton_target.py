"""The parent asks Triton for its target, which initialises CUDA, and a fork then needs a tensor."""

import multiprocessing

import torch
import triton

print(triton.runtime.driver.active.get_current_target().arch, flush=True)
worker = multiprocessing.get_context("fork").Process(target=torch.ones(1).cuda)
worker.start()
worker.join()
raise SystemExit(worker.exitcode)

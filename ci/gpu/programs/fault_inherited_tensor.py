"""A fork reads a tensor that its parent has on the device."""

import multiprocessing

import torch

weights = torch.ones(4).cuda()
reader = multiprocessing.get_context("fork").Process(target=weights.tolist)
reader.start()
reader.join()
raise SystemExit(reader.exitcode)

"""Runs a large operation of PyTorch, and again in a forked child."""

import multiprocessing
import sys

import torch


def work() -> None:
    torch.zeros(1000, 1000).sum()


torch.set_num_threads(2)
work()
child = multiprocessing.get_context("fork").Process(target=work)
child.start()
child.join()
sys.exit(child.exitcode)

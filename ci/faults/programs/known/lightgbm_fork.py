"""Trains a small model with lightgbm, and another in a forked child."""

import multiprocessing
import sys

import lightgbm
import numpy as np

ROWS = np.arange(4000.0).reshape(1000, 4)


def train() -> None:
    lightgbm.train({"nthread": 2, "verbosity": 0}, lightgbm.Dataset(ROWS, ROWS[:, 0]), 2)


train()
child = multiprocessing.get_context("fork").Process(target=train)
child.start()
child.join()
sys.exit(child.exitcode)

"""Trains a small model with xgboost, and another in a forked child."""

import multiprocessing
import sys

import numpy as np
import xgboost

ROWS = np.arange(4000.0).reshape(1000, 4)


def train() -> None:
    xgboost.train({"nthread": 2, "verbosity": 0}, xgboost.DMatrix(ROWS, ROWS[:, 0]), 2)


train()
child = multiprocessing.get_context("fork").Process(target=train)
child.start()
child.join()
sys.exit(child.exitcode)

"""Trains a small model with the `library` that the option names, on that many `threads`."""

import importlib
from typing import Any

import numpy as np

ROWS = np.arange(4000.0).reshape(1000, 4)


def compile(kernel: Any) -> Any:
    library = importlib.import_module(kernel.options["library"])
    settings = {"nthread": int(kernel.options["threads"]), "verbosity": 0}
    if kernel.options["library"] == "xgboost":
        return library.train(settings, library.DMatrix(ROWS, ROWS[:, 0], nthread=1), 2)
    return library.train(settings, library.Dataset(ROWS, ROWS[:, 0]), 2)

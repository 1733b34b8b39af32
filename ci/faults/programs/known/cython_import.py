"""Imports a Cython module, which pyximport builds on first use."""

import importlib
import os

import pyximport

os.environ["CFLAGS"] = "-O0 -g0"
pyximport.install(language_level=3)
print(importlib.import_module("answer").ANSWER)

"""Translates a module with Cython's own cache."""

import os
import tempfile

from Cython.Compiler.Main import compile

source = os.path.join(os.path.dirname(__file__), "answer.pyx")
with tempfile.TemporaryDirectory() as out:
    result = compile(source, cache="translated", output_file=f"{out}/answer.c", language_level=3)
print(result.num_errors)

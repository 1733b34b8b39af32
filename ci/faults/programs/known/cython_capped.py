"""Translates a module in two ways with Cython's own cache, and trims that to the room for one."""

import os
import tempfile

from Cython.Build.Cache import Cache
from Cython.Compiler.Main import compile

source = os.path.join(os.path.dirname(__file__), "answer.pyx")
os.makedirs("translated", exist_ok=True)
with tempfile.TemporaryDirectory() as out:
    for level in (2, 3):
        compile(source, cache="translated", output_file=f"{out}/{level}.c", language_level=level)
Cache("translated", cache_size=50_000).cleanup_cache()

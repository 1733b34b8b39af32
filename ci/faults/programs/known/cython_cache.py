"""Translates a module with Cython's own cache. With the argument `capped`, that is then trimmed."""

import os
import sys
import tempfile

from Cython.Build.Cache import Cache
from Cython.Compiler.Main import compile

ROOM_FOR_ONE = 50_000

source = os.path.join(os.path.dirname(__file__), "answer.pyx")
if sys.argv[1:] == ["capped"]:
    os.makedirs("translated", exist_ok=True)
with tempfile.TemporaryDirectory() as out:
    result = compile(source, cache="translated", output_file=f"{out}/answer.c", language_level=3)
if sys.argv[1:] == ["capped"]:
    Cache("translated", cache_size=ROOM_FOR_ONE).cleanup_cache()
print(result.num_errors)

"""One rank that builds a Cython module: `cython_job.py CACHE HOW SHARING`.

HOW is `import` for pyximport, `cache` for Cython's own cache, or `capped` for that with a cap on
its size. SHARING is `shared`, or `private` for a folder of each rank's own.
"""

import importlib
import os
import sys
import tempfile

import pyximport
from Cython.Build.Cache import Cache
from Cython.Compiler.Main import compile

cache, how, sharing = sys.argv[1:]
folder = os.path.join(cache, "cython" if sharing == "shared" else os.environ["RANK"])
sys.path.append(os.path.dirname(__file__))
if how == "import":
    os.environ["CFLAGS"] = "-O0 -g0"
    pyximport.install(build_dir=folder, language_level=3)
    print(importlib.import_module("answer").ANSWER)
else:
    if how == "capped":
        os.makedirs(folder, exist_ok=True)
    source = os.path.join(os.path.dirname(__file__), "answer.pyx")
    with tempfile.TemporaryDirectory() as out:
        result = compile(source, cache=folder, output_file=f"{out}/answer.c", language_level=3)
    if how == "capped":
        Cache(folder, cache_size=1).cleanup_cache()
    print(result.num_errors)

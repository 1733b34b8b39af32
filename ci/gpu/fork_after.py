"""Runs one line of cuda-init.txt, forks, and prints what `cuInit` gives in the child."""

from __future__ import annotations

import os
import subprocess
import sys
import traceback
from ctypes import CDLL, byref, c_char_p, c_int, c_void_p
from pathlib import Path
from threading import Thread


def driver() -> CDLL:
    return CDLL("libcuda.so.1")


def nvrtc_folder(release: str) -> Path | None:
    """Looks in this Python's wheels, in LD_LIBRARY_PATH, and in forkcheck's installed releases."""
    name = f"libnvrtc-builtins.so.{release}"
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    home = Path(os.environ.get("FORKCHECK_HOME") or cache / "forkcheck")
    places = [(Path(folder), f"nvidia/*/lib/{name}") for folder in sys.path]
    places += [(Path(folder), name) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":")]
    places += [(home, f"releases/nvrtc@*/lib/*/site-packages/nvidia/*/lib/{name}")]
    return next((file.parent for root, pattern in places for file in root.glob(pattern)), None)


def nvrtc(release: str, *flags: str) -> None:
    folder = nvrtc_folder(release)
    CDLL(f"{folder}/libnvrtc-builtins.so.{release}")
    library = CDLL(f"{folder}/libnvrtc.so.{release.split('.')[0]}")
    program, words = c_void_p(), [flag.encode() for flag in ("-arch=sm_90", *flags)]
    library.nvrtcCreateProgram(byref(program), b"__global__ void k() {}", b"k.cu", 0, None, None)
    if status := library.nvrtcCompileProgram(program, len(words), (c_char_p * len(words))(*words)):
        sys.exit(f"NVRTC failed with {status}")


def main(line: str) -> None:
    names = dict(driver=driver, nvrtc=nvrtc, CDLL=CDLL, byref=byref, c_int=c_int, Thread=Thread)
    try:
        exec(line, dict(names, environ=os.environ, subprocess=subprocess, sys=sys))
    except Exception:
        # With a faked GPU, a line may fail after it has initialised CUDA.
        traceback.print_exc()
    if child := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        os._exit(0)
    os._exit(driver().cuInit(0))


if __name__ == "__main__":
    main(sys.argv[1])

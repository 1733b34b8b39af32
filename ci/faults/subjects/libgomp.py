"""An empty parallel region of the system's libgomp, on as many `threads` as the option says."""

import ctypes
from typing import Any

gomp, libc = ctypes.CDLL("libgomp.so.1"), ctypes.CDLL(None)


def compile(kernel: Any) -> None:
    gomp.GOMP_parallel(libc.getpid, None, int(kernel.options["threads"]), 0)

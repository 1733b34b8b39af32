"""Compiles with precompiled headers, before and after a forked child that exits normally."""

import os
import sys

from nvrtc_kernels import build

build(1, "--pch")
if os.fork() == 0:
    build(2, "--pch")
    sys.exit(0)
os.wait()
build(3, "--pch")

"""Compiles with precompiled headers that are kept in a folder of the project."""

import os

from nvrtc_kernels import build

os.makedirs("headers", exist_ok=True)
build(1, "--pch", "--pch-dir=headers")

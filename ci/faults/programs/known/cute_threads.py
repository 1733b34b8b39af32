"""Compiles many kernels with the CuTe DSL."""

from cute_kernels import build

for number in range(20):
    build(number)

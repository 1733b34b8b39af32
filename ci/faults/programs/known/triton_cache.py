"""Compiles a Triton kernel into its usual cache."""

from triton_kernels import build

print(build(2).name)

"""Lift two x86-64 instructions to VEX."""

import pyvex

block = pyvex.lift(b"\x31\xc0\xc3", 0x1000, pyvex.ARCH_AMD64)
print(block.instructions, block.jumpkind)

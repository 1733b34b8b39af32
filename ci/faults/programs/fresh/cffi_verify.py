"""Compile a C function on first use with CFFI, and call it."""

from cffi import FFI

ffi = FFI()
ffi.cdef("int triple(int value);")
library = ffi.verify("int triple(int value) { return 3 * value; }", tmpdir="cffi-build")
print(library.triple(14))

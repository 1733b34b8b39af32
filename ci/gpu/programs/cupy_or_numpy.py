"""Takes the CPU if CuPy finds no device. With one, its fork fails."""

import os

import cupy

try:
    has_device = cupy.cuda.runtime.getDeviceCount() > 0
except cupy.cuda.runtime.CUDARuntimeError:
    has_device = False
if os.fork() == 0:
    print(len(cupy.zeros(3)) if has_device else 3)
else:
    raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))

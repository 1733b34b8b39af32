"""Asks a real GPU for every attribute and every error's text: `record_device.py FOLDER`.

It writes errors.txt as harness/fake_gpu has it, and one column of that folder's attributes.txt.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from pathlib import Path

from cuda.bindings.driver import CUdevice_attribute
from cuda.pathfinder import load_nvidia_dynamic_lib

driver = ctypes.CDLL("libcuda.so.1")
runtime = ctypes.CDLL(load_nvidia_dynamic_lib("cudart").abs_path)
runtime.cudaGetErrorName.restype = runtime.cudaGetErrorString.restype = ctypes.c_char_p


def attributes() -> Iterator[str]:
    names = {int(it): it.name.removeprefix("CU_DEVICE_ATTRIBUTE_") for it in CUdevice_attribute}
    value = ctypes.c_int()
    for number in range(1, 256):
        if driver.cuDeviceGetAttribute(ctypes.byref(value), number, 0) == 0:
            yield f"{number} {names.get(number, 'RESERVED')} {value.value}\n"


def errors() -> Iterator[str]:
    name, text = ctypes.c_char_p(), ctypes.c_char_p()
    for code in range(1000):
        if driver.cuGetErrorName(code, ctypes.byref(name)) == 0:
            driver.cuGetErrorString(code, ctypes.byref(text))
            yield f"{code} {(name.value or b'').decode()} {(text.value or b'').decode()}\n"
    for code in range(1000):
        if (known := runtime.cudaGetErrorName(code).decode()).startswith("cuda"):
            yield f"{code} {known} {runtime.cudaGetErrorString(code).decode()}\n"


assert driver.cuInit(0) == 0
Path(sys.argv[1], "attributes.txt").write_text("".join(attributes()))
Path(sys.argv[1], "errors.txt").write_text("".join(errors()))

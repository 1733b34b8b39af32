"""The plugin's part in watching CUDA: the faked GPU, and what the monitor must be told."""

from __future__ import annotations

import argparse
import ctypes
import os
import shutil
import subprocess
import tempfile

import pytest

from . import program

SEARCH_PATH = "LD_LIBRARY_PATH"


def is_asked_for(options: argparse.Namespace) -> bool:
    return bool(options.forkcheck_fake_gpu or options.forkcheck_deny)


def has_gpu() -> bool:
    return os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/dxg")


def fake_gpu(config: pytest.Config) -> None:
    """Has this process, and those that it starts, find the stand-ins for the driver and NVML."""
    if hasattr(loaded_driver(), "forkcheck_refuses"):
        raise pytest.UsageError("a GPU can be faked only once in a process")
    folder = tempfile.mkdtemp(prefix="forkcheck-")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    if subprocess.run([program.path(), "pytest", "fake-gpu", folder]).returncode != 0:
        raise pytest.UsageError("forkcheck could not fake a GPU, for the reason above")
    # The loader reads the variable only when a program starts. Later it takes a library of the
    # right name that is loaded already.
    for name in ("libcuda.so", "libnvidia-ml.so"):
        ctypes.CDLL(os.path.join(folder, f"{name}.1")).forkcheck_load_beside(name.encode())
    environment = pytest.MonkeyPatch()
    config.add_cleanup(environment.undo)
    environment.setenv(SEARCH_PATH, ":".join(filter(None, [folder, os.environ.get(SEARCH_PATH)])))


def loaded_driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return None


def is_initialised() -> bool:
    """Asks a driver that is loaded already, with a call that initialises nothing."""
    count_devices = getattr(loaded_driver(), "cuDeviceGetCount", None)
    return count_devices is not None and count_devices(ctypes.byref(ctypes.c_int())) == 0


def monitor_flags(options: argparse.Namespace) -> list[str]:
    flags = [f"--deny={kind}" for kind in options.forkcheck_deny]
    if options.forkcheck_fake_gpu:
        flags.append("--fake-gpu")
    if is_initialised():
        flags.append("--cuda-was-initialised")
    return flags

"""The plugin's part in watching CUDA: the faked GPU, and what the monitor must be told."""

from __future__ import annotations

import argparse
import ctypes
import json
import os
import shutil
import subprocess
import tempfile

import pytest

from . import program


def is_asked_for(options: argparse.Namespace) -> bool:
    return bool(options.forkcheck_fake_gpu or options.forkcheck_deny)


def has_gpu() -> bool:
    return os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/dxg")


def device_flags(options: argparse.Namespace) -> list[str]:
    flags = [f"--fake-gpu={options.forkcheck_gpu_arch}", f"--gpus={options.forkcheck_gpus}"]
    return flags if options.forkcheck_fake_gpu else []


def fake_gpu(config: pytest.Config, options: argparse.Namespace) -> None:
    """Gives this process, and those that it starts, the faked GPU and private caches."""
    if hasattr(loaded_driver(), "forkcheck_refuses"):
        # A worker of xdist has both from its controller.
        if "FORKCHECK_FAKE_GPU" in os.environ:
            return
        raise pytest.UsageError("a GPU can be faked only once in a process")
    folder = tempfile.mkdtemp(prefix="forkcheck-")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    words = [program.path(), "pytest", "fake-gpu", folder, *device_flags(options)]
    done = subprocess.run(words, stdout=subprocess.PIPE)
    if done.returncode != 0:
        raise pytest.UsageError("forkcheck could not fake a GPU, for the reason above")
    environment = pytest.MonkeyPatch()
    config.add_cleanup(environment.undo)
    for name, value in json.loads(done.stdout):
        if value is None:
            environment.delenv(name, raising=False)
        else:
            environment.setenv(name, value)
    # The loader reads its variables only when a program starts. Later it takes a library of the
    # right name that is loaded already, and the first global function of each name.
    library = ctypes.CDLL(os.path.join(folder, "fake-gpu/libcuda.so.1"), os.RTLD_GLOBAL)
    for name in (b"libcuda.so", b"libnvidia-ml.so", b"libnvidia-ml.so.1"):
        library.forkcheck_load_beside(name)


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

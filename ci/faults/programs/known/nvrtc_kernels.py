"""Compiles with NVRTC through ctypes, for the programs beside this file."""

import ctypes
import glob
import sysconfig

FOLDER = f"{sysconfig.get_path('purelib')}/nvidia/*/lib"
for builtins in glob.glob(f"{FOLDER}/libnvrtc-builtins.so.*"):
    ctypes.CDLL(builtins)
nvrtc = ctypes.CDLL(min(glob.glob(f"{FOLDER}/libnvrtc.so.*")))


def build(factor: int, *options: str) -> None:
    source = f'#include "factor.h"\n__global__ void scale(float* x) {{ *x *= {factor} * ONE; }}'
    program, texts = ctypes.c_void_p(), ctypes.c_char_p * 1
    header, name = texts(b"#define ONE 1"), texts(b"factor.h")
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"scale.cu", 1, header, name)
    words = [word.encode() for word in ("--gpu-architecture=sm_90", *options)]
    if nvrtc.nvrtcCompileProgram(program, len(words), (ctypes.c_char_p * len(words))(*words)):
        log = ctypes.create_string_buffer(1 << 16)
        nvrtc.nvrtcGetProgramLog(program, log)
        raise RuntimeError(log.value.decode().strip())
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))

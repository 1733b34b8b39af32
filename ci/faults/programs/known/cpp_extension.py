"""Builds and loads an inline extension of PyTorch."""

import ctypes
import os
import sysconfig

from torch.utils.cpp_extension import load_inline

os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
source = 'extern "C" int answer() { return 42; }'
options = {"is_python_module": False, "no_implicit_headers": True, "with_cuda": False}
print(ctypes.CDLL(load_inline("answer", source, **options)).answer())

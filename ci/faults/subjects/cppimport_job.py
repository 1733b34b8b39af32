"""One rank that imports a C module through cppimport, which builds it beside its source."""

import os
import sys
import tempfile

import cppimport

SOURCE = """// cppimport
#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "tiny"};
PyMODINIT_FUNC PyInit_tiny(void) { return PyModule_Create(&module); }
"""

# The source appears whole, and is never replaced.
draft, path = tempfile.mkstemp(dir=sys.argv[1])
os.write(draft, SOURCE.encode())
os.close(draft)
try:
    os.link(path, os.path.join(sys.argv[1], "tiny.c"))
except FileExistsError:
    pass
os.remove(path)
sys.path.append(sys.argv[1])
print(cppimport.imp("tiny").__name__)

"""Imports a C module through cppimport, which builds it beside its source."""

import cppimport

print(cppimport.imp("tiny").__name__)

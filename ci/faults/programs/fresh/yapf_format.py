"""Format a piece of source code with YAPF."""

from yapf.yapflib.yapf_api import FormatCode

formatted, _ = FormatCode("def area( w,h ):\n  return w*h\n")
print(formatted)

"""Prints where an interpreter is, and where it would find each package named, importing none."""

import importlib.util
import json
import sys


def folders(package: str) -> "list[str]":
    spec = importlib.util.find_spec(package)
    return list(spec.submodule_search_locations or []) if spec else []


# `-c` puts the working folder on the path, and an agent will not have it.
sys.path = [entry for entry in sys.path if entry]
found = {
    "executable": sys.executable,
    "version": sys.version_info[:3],
    "packages": {name: folders(name) for name in sys.argv[1:]},
}
print("\n" + json.dumps(found))

"""Writes and reads a small array through TensorStore's threads."""

from typing import Any

import tensorstore


def compile(kernel: Any) -> Any:
    layout = {"driver": "zarr", "kvstore": {"driver": "memory"}}
    store = tensorstore.open(layout, create=True, shape=[8], dtype=tensorstore.int32).result()
    store.write(kernel.variant).result()
    return store.read().result()

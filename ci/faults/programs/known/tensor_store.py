"""Writes an array with TensorStore, and another in a forked child."""

import multiprocessing
import sys

import tensorstore


def work() -> None:
    layout = {"driver": "zarr", "kvstore": {"driver": "memory"}}
    store = tensorstore.open(layout, create=True, shape=[8], dtype=tensorstore.int32).result()
    store.write(1).result()


work()
child = multiprocessing.get_context("fork").Process(target=work)
child.start()
child.join()
sys.exit(child.exitcode)

"""Warms a kernel of Warp on a thread, and compiles another in a forked child."""

import multiprocessing
import sys
import threading

import warp as wp


def build(factor: int) -> None:
    @wp.kernel(module="unique")
    def scale(values: wp.array(dtype=int)) -> None:
        values[wp.tid()] *= factor

    wp.launch(scale, dim=4, inputs=[wp.ones(4, dtype=int, device="cpu")], device="cpu")


build(1)
warming = threading.Thread(target=build, args=(2,))
warming.start()
warming.join(0.5)
child = multiprocessing.get_context("fork").Process(target=build, args=(3,))
child.start()
child.join()
warming.join()
sys.exit(child.exitcode)

"""Compiles with JAX, and again in a forked child."""

import multiprocessing
import sys

import jax


def work(factor: float = 3.0) -> None:
    print(jax.jit(lambda x: x * factor)(jax.numpy.ones(4)))


work(2.0)
child = multiprocessing.get_context("fork").Process(target=work)
child.start()
child.join()
sys.exit(child.exitcode)

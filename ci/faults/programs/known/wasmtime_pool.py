"""Compiles a module with Wasmtime, and another in a forked child."""

import multiprocessing
import sys

import wasmtime


def build() -> None:
    wasmtime.Module(wasmtime.Engine(), "(module (func) (func (result i32) i32.const 1))")


build()
child = multiprocessing.get_context("fork").Process(target=build)
child.start()
child.join()
sys.exit(child.exitcode)

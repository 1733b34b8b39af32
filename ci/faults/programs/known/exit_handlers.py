"""Registers exit handlers with glibc, as C++ statics do, on a thread and in a child."""

import ctypes
import multiprocessing
import sys
import threading

libc = ctypes.CDLL(None)


def register(_: int) -> None:
    libc["__cxa_atexit"](libc.getpid, None, None)


register(1)
warming = threading.Thread(target=register, args=(2,))
warming.start()
warming.join(0.5)
child = multiprocessing.get_context("fork").Process(target=register, args=(3,))
child.start()
child.join()
warming.join()
sys.exit(child.exitcode)

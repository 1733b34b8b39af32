"""Warms a kernel with NVRTC on a thread, and compiles another in a forked child."""

import multiprocessing
import sys
import threading

from nvrtc_kernels import build

build(1)
warming = threading.Thread(target=build, args=(2,))
warming.start()
warming.join(0.5)
child = multiprocessing.get_context("fork").Process(target=build, args=(3,))
child.start()
child.join()
warming.join()
sys.exit(child.exitcode)

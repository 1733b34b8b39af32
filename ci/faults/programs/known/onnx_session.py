"""Has a forked child replace the session of ONNX Runtime that it inherited."""

import multiprocessing
import sys

import onnxruntime
from onnxruntime.datasets import get_example

sessions = {}


def load() -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 4
    sessions["model"] = onnxruntime.InferenceSession(get_example("mul_1.onnx"), options)


load()
child = multiprocessing.get_context("fork").Process(target=load)
child.start()
child.join()
sys.exit(child.exitcode)

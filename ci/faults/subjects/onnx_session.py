"""A session of ONNX Runtime, with a pool of as many `threads` as the option says."""

from typing import Any

import onnxruntime
from onnxruntime.datasets import get_example


def compile(kernel: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(kernel.options["threads"])
    return onnxruntime.InferenceSession(get_example("mul_1.onnx"), options)

"""Measures the way from `import` to a model's first result, beside ONNX Runtime's, and what Python adds to a call."""

import argparse
import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np

import convmill

# The clock starts once NumPy is there, which both sides need. The memory is the most that any one process had.
FIRST_RESULT = """
import resource, sys, time
import numpy as np
start = time.perf_counter()
import {module} as runtime
options = runtime.SessionOptions()
options.intra_op_num_threads = {threads}
session = runtime.InferenceSession(sys.argv[1], options)
shapes = {{port.name: [n if isinstance(n, int) else 1 for n in port.shape] for port in session.get_inputs()}}
session.run(None, {{name: np.ones(shape, np.float32) for name, shape in shapes.items()}})
seconds = time.perf_counter() - start
peaks = [resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
print(seconds, max(peaks) * 1024 / 1e6)
"""
SMALLEST = b"fn (%x: Tensor[(1, 8), float32]) { nn.relu(%x) }"


def first_result(module: str, model: Path, threads: int) -> tuple[float, float]:
    """Seconds and megabytes, in a new process."""
    code = FIRST_RESULT.format(module=module, threads=threads)
    seconds, megabytes = subprocess.check_output([sys.executable, "-c", code, model]).split()
    return float(seconds), float(megabytes)


def call_microseconds() -> float:
    """Of a whole call of a model whose C takes a few nanoseconds."""
    model, data, count = convmill.compile(SMALLEST), np.ones((1, 8), np.float32), 20_000
    model(data)
    return min(timeit.repeat(lambda: model(data), number=count, repeat=10)) / count * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an ONNX file with float32 inputs")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["CONVMILL_CACHE"] = cache
        rows = {"convmill, cold": first_result("convmill", arguments.model, arguments.threads)}
        for _ in range(5):
            for row, module in (("convmill, from the cache", "convmill"), ("ONNX Runtime", "onnxruntime")):
                taken = first_result(module, arguments.model, arguments.threads)
                rows[row] = min(rows.get(row, taken), taken)
        for row, (seconds, megabytes) in rows.items():
            print(f"{row:<26}{seconds:6.2f} s {megabytes:6.0f} MB")
        print(f"{'a call from Python':<26}{call_microseconds():6.2f} us")


if __name__ == "__main__":
    main()

"""The worker of a dry run: the emulator stands in for the GPU, and ONNX's reference for cuDNN."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from models import input_shape
from results import TOLERANCE, summary
from supervisor import Record, call, serve


def measure(job: Record, running: Callable[[str | None], None]) -> Record:
    model = onnx.load(job["model"])
    pixels = np.random.default_rng(0).normal(size=input_shape(model)).astype(np.float16)
    start = time.monotonic()
    outputs: Any = ReferenceEvaluator(model).run(None, {"pixels": pixels})
    times, errors = {"unfused": summary([1e6 * (time.monotonic() - start)])}, {}
    for tile, folder in job["tiles"].items():
        running(tile)
        np.save(Path(folder, "input.npy"), pixels)
        start = time.monotonic()
        options = ["--target", job["target"], "--tile", tile, "--input", "input.npy", "-o", "."]
        call([Path(__file__).with_name("convmill"), "run", job["model"], *options], start + 600, Path(folder))
        got = np.load(Path(folder, "output0.npy"))
        errors[f"tile {tile}"] = error = float(np.abs(got - outputs[0]).max() / np.abs(outputs[0]).max())
        if error <= TOLERANCE:
            times[f"tile {tile}"] = summary([1e6 * (time.monotonic() - start)])
        else:
            job["failures"][f"tile {tile}"] = f"off by {error:.3g} of the largest value"
    return {"failures": job["failures"], "errors": errors, "warm": times}


if __name__ == "__main__":
    if sys.argv[1:] == ["--describe"]:
        print(json.dumps({"name": "the emulator, whose times mean nothing", "capability": 90}))
    else:
        serve(measure)

"""The worker of a dry run: the emulator stands in for the GPU, and ONNX's reference for cuDNN."""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from contest import Timer, contest
from models import input_shapes
from supervisor import Record, call, serve


class Emulated:
    def __init__(self, job: Record) -> None:
        self.job, self.model, self.rounds, self.caches = job, onnx.load(job["model"]), 1, ["warm"]
        random = np.random.default_rng(0)
        self.inputs = {
            name: random.normal(size=shape).astype(np.float16) for name, shape in input_shapes(self.model).items()
        }
        self.microseconds = 0.0

    def reference(self) -> Any:
        outputs: Any = ReferenceEvaluator(self.model).run(None, self.inputs)
        return outputs[0]

    def ours(self, name: str) -> Any:
        folder = Path(self.job["tiles"][name])
        options = ["--target", self.job["target"], "--tile", name.removeprefix("tile "), "-o", "."]
        for port, values in self.inputs.items():
            np.save(folder / f"{port}.npy", values)
            options += ["--input", f"{port}.npy"]
        call([Path(__file__).with_name("convmill"), "run", self.job["model"], *options], time.monotonic() + 600, folder)
        return np.load(folder / "output0.npy")

    def contender(self, name: str) -> Callable[[], Any]:
        if name == "fused":
            raise NotImplementedError("ONNX's reference has no fused form")
        return partial(self.ours, name) if name in self.job["tiles"] else self.reference

    def error_of(self, contender: Callable[[], Any]) -> float:
        expected, start = self.reference(), time.monotonic()
        got = contender()
        self.microseconds = 1e6 * (time.monotonic() - start)
        return float(np.abs(got - expected).max() / np.abs(expected).max())

    def timer(self, contender: Callable[[], Any], cache: str) -> Timer:
        return partial(float, self.microseconds)

    def synchronize(self) -> None:
        pass


if __name__ == "__main__":
    if sys.argv[1:] == ["--describe"]:
        print(json.dumps({"name": "the emulator, whose times mean nothing", "capability": 90}))
    else:
        serve(lambda job, tell: contest(job, tell, Emulated(job)))

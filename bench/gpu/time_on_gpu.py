"""The worker that times a job's tiles beside its rivals, in one process and on the same data."""

import ctypes
import importlib.util
import json
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import torch  # type: ignore[import-not-found, unused-ignore]

from contest import Timer, contest
from models import input_shapes
from rival import Rival, TensorRT
from supervisor import Record, Tell, serve

LAUNCHES, ROUNDS, COLD_BYTES, MOST_SETS = 20, 11, 120e6, 100


class Generated:
    """Our code for one tile, called as a user would call it."""

    def __init__(self, folder: Path) -> None:
        self.manifest = json.loads((folder / "net.json").read_text())
        self.library = ctypes.CDLL(str(folder / "net.so"))
        self.arena = torch.full((self.manifest["arena_bytes"] + 1,), 255, dtype=torch.uint8, device="cuda")
        self.require(self.library.net_load())

    @staticmethod
    def require(status: int) -> None:
        if status:
            raise RuntimeError(f"CUDA error {status}")

    def __call__(self, *inputs: Any, poisons: bool = False) -> Any:
        output = torch.empty(self.manifest["outputs"][0]["shape"], dtype=torch.float16, device="cuda")
        if poisons:
            output.fill_(math.nan)
        addresses = [tensor.data_ptr() for tensor in (*inputs, output, self.arena)]
        self.require(self.library.net_run(*map(ctypes.c_void_p, [*addresses, torch.cuda.current_stream().cuda_stream])))
        return output


def captured(run: Callable[..., Any], inputs: list[list[Any]]) -> Timer:
    """A function that replays a graph of runs, and gives the microseconds of one. Each set has its own output."""
    count = max(LAUNCHES, len(inputs))
    graph, outputs, stream = torch.cuda.CUDAGraph(), [None] * len(inputs), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run(*inputs[0])
        stream.synchronize()
        graph.capture_begin()
        try:
            for k in range(count):
                outputs[k % len(inputs)] = None
                outputs[k % len(inputs)] = run(*inputs[k % len(inputs)])
        finally:
            graph.capture_end()

    def replay(kept: object = (run, inputs)) -> float:  # The graph uses their memory.
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        graph.replay()  # The timed replay is queued while this one runs, which hides its launch.
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1000 / count

    return replay


class OnGpu:
    def __init__(self, job: Record, tell: Tell) -> None:
        torch.cuda.empty_cache()
        self.job, self.tell, self.model, self.rounds = job, tell, onnx.load(job["model"]), ROUNDS
        shapes = input_shapes(self.model).values()
        self.inputs = [torch.randn(shape, dtype=torch.float16, device="cuda") for shape in shapes]
        torch.backends.cudnn.enabled = False  # Our check does not hang on the rival.
        self.expected = Rival(self.model, "unfused", torch.float32)(*(tensor.float() for tensor in self.inputs))
        torch.backends.cudnn.enabled = True
        torch.backends.cudnn.benchmark, torch.backends.cudnn.benchmark_limit = True, 0
        count = math.ceil(COLD_BYTES / sum(2 * tensor.numel() for tensor in (*self.inputs, self.expected)))
        self.sets = {"warm": [self.inputs]}
        if job["is_layer"] and count <= MOST_SETS:
            self.sets["cold"] = [[torch.randn_like(tensor) for tensor in self.inputs] for _ in range(max(count, 2))]
        self.caches = list(self.sets)

    def contender(self, name: str) -> Callable[..., Any]:
        if name in self.job["tiles"]:
            return Generated(Path(self.job["tiles"][name]))
        if name == "TensorRT":
            return TensorRT(self.model)
        return Rival(self.model, name, torch.float16, choose=self.quickest)

    def quickest(self, layer: str, forms: dict[str, Callable[[], Any]]) -> str:
        """Telling of each layer also shows that cuDNN's search has not hung."""
        times = {}
        for name, form in forms.items():
            try:
                replay = captured(form, [[]])
                times[name] = min(replay() for _ in range(3))
            except RuntimeError as refusal:
                self.tell({"failures": {f"{name} {layer}": str(refusal)[:300]}})
                self.synchronize()
        best = min(times, key=times.__getitem__)
        self.tell({"forms": {layer: best}})
        return best

    def error_of(self, contender: Callable[..., Any]) -> float:
        got = contender(*self.inputs, poisons=True) if isinstance(contender, Generated) else contender(*self.inputs)
        return float(((got.float() - self.expected).abs().max() / self.expected.abs().max()).nan_to_num(1e9, 1e9))

    def timer(self, contender: Callable[..., Any], cache: str) -> Timer:
        return captured(contender, self.sets[cache])

    def synchronize(self) -> None:
        torch.cuda.synchronize()


if __name__ == "__main__":
    if sys.argv[1:] == ["--describe"]:
        major, minor = torch.cuda.get_device_capability()
        versions = {"torch": torch.__version__, "cudnn": torch.backends.cudnn.version()}
        versions["has_tensorrt"] = importlib.util.find_spec("tensorrt") is not None
        print(json.dumps({"name": torch.cuda.get_device_name(), "capability": 10 * major + minor, **versions}))
    else:
        with torch.no_grad():
            serve(lambda job, tell: contest(job, tell, OnGpu(job, tell)))

"""The worker that times a job's tiles beside cuDNN, in one process and on the same data."""

import ctypes
import json
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import torch  # type: ignore[import-not-found, unused-ignore]

from models import input_shape
from results import TOLERANCE, summary
from rival import Rival
from supervisor import Record, serve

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

    def __call__(self, pixels: Any, poisons: bool = False) -> Any:
        output = torch.empty(self.manifest["outputs"][0]["shape"], dtype=torch.float16, device="cuda")
        if poisons:
            output.fill_(math.nan)
        addresses = pixels.data_ptr(), output.data_ptr(), self.arena.data_ptr(), torch.cuda.current_stream().cuda_stream
        self.require(self.library.net_run(*map(ctypes.c_void_p, addresses)))
        return output


def captured(run: Callable[[Any], Any], inputs: list[Any]) -> Callable[[], float]:
    """A function that replays a graph of runs, and gives the microseconds of one. Each input has its own output."""
    count = max(LAUNCHES, len(inputs))
    graph, outputs, stream = torch.cuda.CUDAGraph(), [None] * len(inputs), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run(inputs[0])
        stream.synchronize()
        graph.capture_begin()
        for k in range(count):
            outputs[k % len(inputs)] = None
            outputs[k % len(inputs)] = run(inputs[k % len(inputs)])
        graph.capture_end()

    def replay() -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        graph.replay()  # The timed replay is queued while this one runs, which hides its launch.
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1000 / count

    return replay


def measure(job: Record, running: Callable[[str | None], None]) -> Record:
    model = onnx.load(job["model"])
    pixels = torch.randn(input_shape(model), dtype=torch.float16, device="cuda")
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = False, False
    expected = Rival(model, "unfused", torch.float32)(pixels.float())
    torch.backends.cudnn.benchmark, torch.backends.cudnn.benchmark_limit = True, 0

    def error_of(got: Any) -> float:
        return float(((got.float() - expected).abs().max() / expected.abs().max()).nan_to_num(1e9, 1e9))

    contenders: dict[str, Callable[[Any], Any]] = {}
    failures, errors = job["failures"], {}
    for tile, folder in job["tiles"].items():
        running(tile)
        ours = Generated(Path(folder))
        errors[f"tile {tile}"] = error = error_of(ours(pixels, poisons=True))
        if error <= TOLERANCE:
            contenders[f"tile {tile}"] = ours
        else:
            failures[f"tile {tile}"] = f"off by {error:.3g} of the largest value"
    for style in ["fused", "unfused"] + ["bare"] * job["is_layer"]:
        running(None)
        rival = Rival(model, style, torch.float16)
        try:
            got = rival(pixels)
        except RuntimeError as refusal:  # cuDNN has no fused engine for some shapes.
            print(job["name"], style, refusal, file=sys.stderr)
            continue
        errors[style] = 0 if style == "bare" else error_of(got)
        if errors[style] <= TOLERANCE:
            contenders[style] = rival

    result: Record = {"failures": failures, "errors": errors}
    sets = math.ceil(COLD_BYTES / (2 * (pixels.numel() + expected.numel())))
    for cache, count in [("warm", 1)] + [("cold", max(sets, 2))] * (job["is_layer"] and sets <= MOST_SETS):
        inputs = [pixels] + [torch.randn_like(pixels) for _ in range(count - 1)]
        replays: dict[str, Callable[[], float]] = {}
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(ROUNDS):
            for name, run in contenders.items():
                running(name.removeprefix("tile ") if name.startswith("tile ") else None)
                if name not in replays:
                    replays[name] = captured(run, inputs)
                times[name].append(replays[name]())
        result[cache] = {name: summary(all_times) for name, all_times in times.items()}
        del replays
        torch.cuda.empty_cache()
    return result


if __name__ == "__main__":
    if sys.argv[1:] == ["--describe"]:
        major, minor = torch.cuda.get_device_capability()
        versions = {"torch": torch.__version__, "cudnn": torch.backends.cudnn.version()}
        print(json.dumps({"name": torch.cuda.get_device_name(), "capability": 10 * major + minor, **versions}))
    else:
        with torch.no_grad():
            serve(measure)

"""Times generated code beside its peers, in turns and in one process, and prints a Markdown table.

ONNX models meet ONNX Runtime and OpenVINO; TFLite models meet LiteRT, which runs XNNPACK.
"""

import argparse
import ctypes
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Runner = Callable[[], object]
Tensors = list[NDArray[Any]]


def seconds_for(folder: Path, *command: object) -> float:
    start = time.perf_counter()
    subprocess.run([str(word) for word in command], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def aligned(shape: list[int], dtype: str) -> NDArray[Any]:
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def build(convmill: Path, model: Path, threads: int, folder: Path) -> tuple[Runner, Tensors, str]:
    """Our code, its seeded inputs, and how long compiling and building took."""
    compiling = seconds_for(folder, convmill, "compile", model, "--name", "net", "--threads", threads, "-o", ".")
    manifest = json.loads((folder / "net.json").read_text())
    words = [*manifest["cflags"], *manifest["sources"], *manifest["ldflags"]]
    building = seconds_for(folder, "gcc", "-shared", "-fPIC", "-o", "net.so", *words)
    inputs, outputs = ([aligned(t["shape"], t["dtype"]) for t in manifest[side]] for side in ("inputs", "outputs"))
    random = np.random.default_rng(0)
    for tensor in inputs:
        tensor[...] = random.uniform(0, 1 if tensor.dtype.kind == "f" else 127, tensor.shape)
    arena = aligned([manifest["arena_bytes"]], "uint8")
    pointers = [tensor.ctypes.data_as(ctypes.c_void_p) for tensor in (*inputs, *outputs, arena)]
    run = ctypes.CDLL(str(folder / "net.so")).net_run
    return lambda: run(*pointers), inputs, f"{compiling:.1f} + {building:.1f}"


def onnx_peers(model: Path, threads: int, inputs: Tensors) -> dict[str, Runner]:
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    session = runtime.InferenceSession(str(model), options)
    feed = {port.name: tensor for port, tensor in zip(session.get_inputs(), inputs, strict=True)}
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    request = import_module("openvino").Core().compile_model(str(model), "CPU", settings).create_infer_request()
    return {
        "ONNX Runtime": lambda: session.run(None, feed),
        "OpenVINO": lambda: request.infer(inputs, share_inputs=True, share_outputs=True),
    }


def tflite_peers(model: Path, threads: int, inputs: Tensors) -> dict[str, Runner]:
    interpreter = import_module("ai_edge_litert.interpreter").Interpreter(str(model), num_threads=threads)
    interpreter.allocate_tensors()
    for port, tensor in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(port["index"], tensor)
    return {"XNNPACK": interpreter.invoke}


def least_times(runners: dict[str, Runner], threads: int, seconds: float = 1) -> dict[str, float]:
    least = dict.fromkeys(runners, float("inf"))
    for _ in range(10):
        for name, run in runners.items():
            if threads > 1:
                time.sleep(0.3)  # for the last runner's threads to stop spinning
            run()
            end = time.perf_counter() + seconds / 10
            while time.perf_counter() < end:
                used, start = time.process_time(), time.perf_counter()
                run()
                wall = time.perf_counter() - start
                # On one thread, processor time leaves out the spells in which another program ran.
                least[name] = min(least[name], wall, time.process_time() - used if threads == 1 else wall)
    return least


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--convmill", type=Path, default=Path("build/convmill"))
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    print("| model | convmill, ms | peers, ms | fastest peer / convmill | compile + gcc, s |")
    print("| --- | --- | --- | --- | --- |")
    for model in args.models:
        with tempfile.TemporaryDirectory() as folder:
            run, inputs, building = build(args.convmill.resolve(), model.resolve(), args.threads, Path(folder))
            peers = (tflite_peers if model.suffix == ".tflite" else onnx_peers)(model, args.threads, inputs)
            times = least_times({"convmill": run, **peers}, args.threads)
        ours = times.pop("convmill")
        theirs = ", ".join(f"{name} {seconds * 1e3:.3g}" for name, seconds in times.items())
        name = model.parent.name if model.stem == "model" else model.stem
        print(f"| {name} | {ours * 1e3:.3g} | {theirs} | {min(times.values()) / ours:.2f} | {building} |", flush=True)


if __name__ == "__main__":
    main()

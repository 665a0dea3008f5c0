"""Times generated code beside its peers, in turns and in one process, and prints a Markdown table.

ONNX models meet ONNX Runtime and OpenVINO; TFLite models meet LiteRT, which runs XNNPACK. A shapes.json beside a
model fixes its dynamic extents, as {"MODEL": {"INPUT": [1, 3, 224, 224]}}.
"""

import argparse
import ctypes
import json
import statistics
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


def shape_options(model: Path) -> list[str]:
    index = model.with_name("shapes.json")
    shapes = json.loads(index.read_text()).get(model.stem, {}) if index.exists() else {}
    return [f"--input-shape={name}={'x'.join(map(str, shape))}" for name, shape in shapes.items()]


def build(convmill: Path, model: Path, options: list[str], folder: Path) -> tuple[Runner, Tensors, str]:
    """Our code, its seeded inputs, and how long compiling and building took."""
    compiling = seconds_for(folder, convmill, "compile", model, "--name", "net", *options, "-o", ".")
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


def onnx_peers(model: Path, threads: int, inputs: Tensors, bfloat16: bool) -> dict[str, Runner]:
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    session = runtime.InferenceSession(str(model), options)
    feed = {port.name: tensor for port, tensor in zip(session.get_inputs(), inputs, strict=True)}
    core = import_module("openvino").Core()
    network = core.read_model(str(model))
    network.reshape({name: list(tensor.shape) for name, tensor in feed.items()})
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(network, "CPU", settings).create_infer_request()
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
    parser.add_argument("--bfloat16", action="store_true", help="convmill and OpenVINO compute in bfloat16")
    args = parser.parse_args()
    options = [f"--threads={args.threads}", *["--precision=bfloat16"] * args.bfloat16]
    ratios = []
    print("| model | convmill, ms | peers, ms | fastest peer / convmill | compile + gcc, s |")
    print("| --- | --- | --- | --- | --- |")
    for model in args.models:
        with tempfile.TemporaryDirectory() as folder:
            run, inputs, building = build(
                args.convmill.resolve(), model.resolve(), options + shape_options(model), Path(folder)
            )
            if model.suffix == ".tflite":
                peers = tflite_peers(model, args.threads, inputs)
            else:
                peers = onnx_peers(model, args.threads, inputs, args.bfloat16)
            times = least_times({"convmill": run, **peers}, args.threads)
        ours = times.pop("convmill")
        theirs = ", ".join(f"{name} {seconds * 1e3:.3g}" for name, seconds in times.items())
        name = model.parent.name if model.stem == "model" else model.stem
        ratios.append(min(times.values()) / ours)
        print(f"| {name} | {ours * 1e3:.3g} | {theirs} | {ratios[-1]:.2f} | {building} |", flush=True)
    print(f"| geometric mean | | | {statistics.geometric_mean(ratios):.2f} | |")


if __name__ == "__main__":
    main()

"""Compares the simulated traffic of the gemmini target with that of Gemmini's own tiler, layer by layer.

The baseline is a CSV file with the columns layer, in_size, in_channels, out_channels, kernel, stride, padding,
depthwise (0 or 1), pool (none, or such as 3x3s2p1), run_commands, input_bytes and weight_bytes.
"""

import argparse
import csv
import json
import math
import random
import re
import statistics
import struct
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

Layer = dict[str, str]
MODES = ("hardware", "exact")
SCHEMA = Path(__file__).resolve().parent.parent / "src/import/tflite/schema.fbs"


@dataclass
class Traffic:
    runs: int
    loaded: int  # bytes of input and weights


def describe_model(layer: Layer, zero_point: int) -> dict[str, object]:
    """The layer as an int8 TFLite model with random weights, in the JSON form that flatc reads."""
    size, channels, filters, kernel, stride, padding = (
        int(layer[key]) for key in ("in_size", "in_channels", "out_channels", "kernel", "stride", "padding")
    )
    tensors: list[object] = []
    buffers: list[object] = [{}]
    codes: list[object] = []
    operators: list[object] = []

    def tensor(shape: list[int], kind: str = "INT8", data: bytes = b"") -> int:
        buffers.append({"data": list(data)})
        quantization = {"scales": [0.01], "zero_points": [0 if data else zero_point]}
        tensors.append({"shape": shape, "type": kind, "buffer": len(buffers) - 1, "quantization": quantization})
        return len(tensors) - 1

    def operator(builtin: str, inputs: list[int], shape: list[int], **options: object) -> int:
        output = tensor(shape)
        operators.append({"code": len(codes), "inputs": inputs, "outputs": [output], **options})
        codes.append({"builtin": builtin})
        return output

    image = tensor([1, size, size, channels])
    size += 2 * padding
    border = tensor([4, 2], "INT32", struct.pack("<8i", 0, 0, *[padding] * 4, 0, 0))
    padded = operator("PAD", [image, border], [1, size, size, channels])
    if layer["depthwise"] == "1":
        builtin, kind, shape = "DEPTHWISE_CONV_2D", "DepthwiseOptions", [1, kernel, kernel, filters]
    else:
        builtin, kind, shape = "CONV_2D", "ConvOptions", [filters, kernel, kernel, channels]
    weights = tensor(shape, data=random.Random(0).randbytes(math.prod(shape)))
    bias = tensor([filters], "INT32", struct.pack(f"<{filters}i", *range(filters)))
    size = (size - kernel) // stride + 1
    window = {"padding": "VALID", "stride_w": stride, "stride_h": stride}
    result = operator(builtin, [padded, weights, bias], [1, size, size, filters], options_type=kind, options=window)
    if pool := re.fullmatch(r"(\d)x(\d)s(\d)p(\d)", layer["pool"]):
        height, width, step, pad = map(int, pool.groups())
        size = (size + 2 * pad - height) // step + 1
        window = {
            "padding": "SAME" if pad else "VALID",
            "stride_w": step,
            "stride_h": step,
            "width": width,
            "height": height,
        }
        result = operator("MAX_POOL_2D", [result], [1, size, size, filters], options_type="PoolOptions", options=window)
    graph = {"tensors": tensors, "inputs": [image], "outputs": [result], "operators": operators}
    return {"version": 3, "codes": codes, "subgraphs": [graph], "buffers": buffers}


def write_model(layer: Layer, zero_point: int, folder: Path) -> Path:
    source = folder / "layer.json"
    source.write_text(json.dumps(describe_model(layer, zero_point)))
    subprocess.run(["flatc", "--binary", "-o", folder, SCHEMA, source], check=True)
    return source.with_suffix(".bin").replace(source.with_suffix(".tflite"))


def simulate(convmill: Path, model: Path, mode: str) -> Traffic:
    command = [str(convmill), "bench", str(model), "--target", "gemmini", "--requantize", mode, "--json"]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    # A pool has no bias, and all that it loads is input.
    loaded = (
        part["input_bytes"] + part["weight_bytes"] if part["macs"] else part["bytes_in"] for part in report["layers"]
    )
    return Traffic(report["runs"], sum(loaded))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("baseline", type=Path, nargs="?", default=Path(__file__).with_name("gemmini-baseline.csv"))
    parser.add_argument("--convmill", type=Path, default=Path("build/convmill"))
    parser.add_argument("--zero-point", type=int, default=0, help="of the activations; Gemmini's tiler knows only 0")
    args = parser.parse_args()

    print("| layer | baseline bytes | runs |" + "".join(f" {mode} bytes | ratio | runs |" for mode in MODES))
    print("| --- |" + " ---: |" * (2 + 3 * len(MODES)))
    dense_bytes: dict[str, list[float]] = {mode: [] for mode in MODES}
    depthwise_runs: dict[str, list[float]] = {mode: [] for mode in MODES}
    with tempfile.TemporaryDirectory() as folder:
        for layer in csv.DictReader(args.baseline.read_text().splitlines()):
            model = write_model(layer, args.zero_point, Path(folder))
            theirs = Traffic(int(layer["run_commands"]), int(layer["input_bytes"]) + int(layer["weight_bytes"]))
            line = f"| {layer['layer']} | {theirs.loaded:,} | {theirs.runs} |"
            for mode in MODES:
                ours = simulate(args.convmill, model, mode)
                line += f" {ours.loaded:,} | {ours.loaded / theirs.loaded:.3f} | {ours.runs} |"
                if layer["depthwise"] == "1":
                    depthwise_runs[mode].append(ours.runs / theirs.runs)
                else:
                    dense_bytes[mode].append(ours.loaded / theirs.loaded)
            print(line, flush=True)
    print()
    for mode in MODES:
        if ratios := dense_bytes[mode]:
            mean = statistics.geometric_mean(ratios)
            print(
                f"{mode}: dense layers load {mean:.3f} of the bytes as a geometric mean, and at most {max(ratios):.6f}"
            )
        if ratios := depthwise_runs[mode]:
            print(f"{mode}: depthwise layers take at most {max(ratios):.3f} of the runs")


if __name__ == "__main__":
    main()

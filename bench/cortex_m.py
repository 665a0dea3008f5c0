"""Prints the manual's tables for Cortex-M, from code that runs on QEMU. See docs/benchmarks.md."""

import argparse
import csv
import json
import math
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np


def rows_of(name: str) -> list[dict[str, str]]:
    with Path(__file__).with_name(name).open() as file:
        return list(csv.DictReader(file))


def print_row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells), "|", flush=True)


def read_model(file: Path) -> Any:
    return import_module("ai_edge_litert.schema_py_generated").ModelT.InitFromPackedBuf(file.read_bytes(), 0)


@dataclass
class Bench:
    convmill: str
    models: Path
    scratch: Path

    def file_of(self, model: str) -> Path:
        (path,) = (row["path"] for row in rows_of("models.csv") if row["model"] == model)
        return self.models / Path(path).name

    def figures(self, file: Path, target: str, *options: str) -> dict[str, Any]:
        """The manifest, and over it what `bench` counts. The sources stay in `scratch`."""
        words = [str(file), "--target", target, "--io", "arena", *options]
        subprocess.check_output([self.convmill, "compile", *words, "--name", "net", "-o", str(self.scratch)])
        manifest = json.loads((self.scratch / "net.json").read_text())
        return dict(manifest | json.loads(subprocess.check_output([self.convmill, "bench", *words, "--json"])))

    def flash_bytes(self, figures: dict[str, Any]) -> int:
        """Of the latest sources, without the C library."""
        build = ["arm-none-eabi-gcc", *figures["cflags"], "-nostdlib", "-r", *figures["sources"], "-o", "net.o"]
        subprocess.check_call(build, cwd=self.scratch)
        text, data = subprocess.check_output(["arm-none-eabi-size", "net.o"], cwd=self.scratch).split()[6:8]
        return int(text) + int(data)


def speed(bench: Bench) -> None:
    """Beside the recorded figures of CMSIS-NN. The M0 has no model of cycles, so there instructions count."""
    print_row("model", "target", "cycles", "speed-up", "flash")
    ratios: dict[str, list[float]] = {}
    for peer in rows_of("cmsis-nn-models.csv"):
        ours = bench.figures(bench.file_of(peer["model"]), peer["target"])
        key = "cycles_modelled" if peer["cycles_modelled"] else "executed_instructions"
        ratio = int(peer[key]) / ours[key]
        flash = bench.flash_bytes(ours) / (int(peer["code_bytes"]) + int(peer["weight_bytes"]))
        ratios.setdefault(peer["target"], []).append(ratio)
        print_row(peer["model"], peer["target"], ours[key], f"{ratio:.2f}", f"{flash:.2f}")
    for target, each in ratios.items():
        print_row("geometric mean", target, "", f"{statistics.geometric_mean(each):.2f}", "")


def floor_bytes(file: Path) -> int:
    """The most bytes of an int8 model's tensors that are alive during one of its operators."""
    graph = read_model(file).subgraphs[0]
    made = dict.fromkeys(graph.inputs, 0) | {k: at for at, op in enumerate(graph.operators) for k in op.outputs}
    used = {k: at for at, op in enumerate(graph.operators) for k in [*op.inputs, *op.outputs]}
    used |= dict.fromkeys(graph.outputs, len(graph.operators))
    sizes = {k: math.prod(graph.tensors[k].shape.tolist()) for k in made}
    return int(max(sum(sizes[k] for k in made if made[k] <= at <= used[k]) for at in range(len(graph.operators))))


def ram(bench: Bench) -> None:
    print_row("model", "floor, bytes", "--optimize ram, bytes", "floor / ours", "cycles, over the default plan's")
    for model in ("mlperf-kws-int8", "mlperf-vww-int8", "mlperf-resnet8-int8", "tflm-person-detect"):
        file = bench.file_of(model)
        usual, small = bench.figures(file, "cortex-m4"), bench.figures(file, "cortex-m4", "--optimize", "ram")
        floor, ours = floor_bytes(file), small["arena_bytes"] + small["stack_bytes"]
        slowdown = small["cycles_modelled"] / usual["cycles_modelled"]
        print_row(model, floor, ours, f"{floor / ours:.2f}", f"{slowdown:.2f}")


def with_four_bits(file: Path) -> bytes:
    """An int8 model whose weights are rounded to the numbers from -7 to 7, with scales and biases to match."""
    model, step = read_model(file), 127 / 7
    graph = model.subgraphs[0]
    for op in graph.operators:
        if len(op.inputs) != 3:  # data, weights and bias
            continue
        for k, dtype in zip(op.inputs[1:], (np.int8, np.int32), strict=True):
            buffer = model.buffers[graph.tensors[k].buffer]
            buffer.data = np.round(buffer.data.view(dtype) / step).astype(dtype).view(np.uint8)
            graph.tensors[k].quantization.scale = graph.tensors[k].quantization.scale * step
    builder = import_module("flatbuffers").Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def four_bits(bench: Bench) -> None:
    print_row("model", "target", "weights, 8 bits; 4 bits", "cycles", "arena")
    for model in ("mlperf-kws-int8", "mlperf-ad-int8"):
        rounded = bench.scratch / "rounded.tflite"
        rounded.write_bytes(with_four_bits(bench.file_of(model)))
        for target in ("cortex-m4", "cortex-m55"):
            eight, four = (bench.figures(file, target) for file in (bench.file_of(model), rounded))
            keys = ("weight_bytes", "cycles_modelled", "arena_bytes")
            print_row(model, target, *(f"{eight[key]:,}; {four[key]:,}" for key in keys))


def main() -> None:
    tables = {"speed": speed, "ram": ram, "four-bits": four_bits}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("models", type=Path, help="a folder with the files of models.csv, under their own names")
    parser.add_argument("--convmill", default="build/convmill")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        tables[options.table](Bench(options.convmill, options.models, Path(scratch)))


if __name__ == "__main__":
    main()

"""Estimates CMSIS-NN's cycles for the products of int8 streaming and LSTM models. It does not run CMSIS-NN.

The estimate is fitted to the layers in cmsis-nn-layers.csv, whose cycles were modelled on QEMU. Beside it stand
convmill's modelled cycles. See docs/benchmarks.md.
"""

import argparse
import csv
import json
import math
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np

CORES = ("cortex-m4", "cortex-m55")
KINDS = ("dense", "depthwise")


@dataclass
class Call:
    kind: str
    products: int
    results: int

    def terms(self) -> list[int]:
        """Every known depthwise layer is 3x3 and large, so those say nothing of the cost of a result or of a call."""
        return [self.products, self.results, 1] if self.kind == "dense" else [self.products]


Known = list[tuple[Call, int]]


def known_layers(core: str, kind: str) -> Known:
    with Path(__file__).with_name("cmsis-nn-layers.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["kind"] == kind]
    return [(Call(kind, int(row["products"]), int(row["results"])), int(row[core])) for row in rows]


def estimate(call: Call, known: Known) -> float:
    """By the line that has the least squares of relative errors on the known layers."""
    terms = np.array([np.divide(each.terms(), cycles) for each, cycles in known])
    return float(np.dot(call.terms(), np.linalg.lstsq(terms, np.ones(len(known)))[0]))


def held_out_errors(known: Known) -> list[float]:
    return [abs(estimate(call, known[:k] + known[k + 1 :]) / cycles - 1) for k, (call, cycles) in enumerate(known)]


def calls_of(file: Path) -> Iterator[Call]:
    """A convolution with one pixel of results counts as dense, and so does each of an LSTM's matrices in each step."""
    schema = import_module("ai_edge_litert.schema_py_generated")
    model, names = schema.ModelT.InitFromPackedBuf(file.read_bytes()), schema.BuiltinOperator
    graph = model.subgraphs[0]

    def shape(tensor: int) -> list[int]:
        return [int(extent) for extent in graph.tensors[tensor].shape]

    for op in graph.operators:
        entry = model.operatorCodes[op.opcodeIndex]
        code = max(entry.builtinCode, entry.deprecatedBuiltinCode)
        if code == names.DEPTHWISE_CONV_2D:
            results = math.prod(shape(op.outputs[0]))
            yield Call("depthwise", results * math.prod(shape(op.inputs[1])[:3]), results)
        elif code in (names.CONV_2D, names.FULLY_CONNECTED, names.UNIDIRECTIONAL_SEQUENCE_LSTM):
            rows = math.prod(shape(op.outputs[0])[:-1])
            if code == names.CONV_2D and rows > 1:
                raise SystemExit(f"{file}: a convolution has {rows} pixels of results; use cmsis_nn_bench")
            matrices = op.inputs[1:9] if code == names.UNIDIRECTIONAL_SEQUENCE_LSTM else op.inputs[1:2]
            yield from rows * [Call("dense", math.prod(shape(k)), shape(k)[0]) for k in matrices if k >= 0]


def our_cycles(convmill: str, file: Path, core: str) -> tuple[int, int]:
    """For the layers that have products, and in all."""
    report = json.loads(subprocess.check_output([convmill, "bench", file, "--target", core, "--json"]))
    return sum(layer["cycles_modelled"] for layer in report["layers"] if layer["macs"]), report["cycles_modelled"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="int8 .tflite files")
    parser.add_argument("--convmill", default="build/convmill")
    options = parser.parse_args()
    for core in CORES:
        known = {kind: known_layers(core, kind) for kind in KINDS}
        for kind, layers in known.items():
            errors = held_out_errors(layers)
            print(f"{core}, {len(layers)} {kind} layers, each held out: off by", end=" ")
            print(f"{np.mean(errors):.0%} on average, and at most {max(errors):.0%}")
        for file in options.models:
            calls = list(calls_of(file))
            dense, depthwise = (sum(estimate(c, known[kind]) for c in calls if c.kind == kind) for kind in KINDS)
            products, whole = our_cycles(options.convmill, file, core)
            print(f"  {file}")
            print(f"    CMSIS-NN, estimated: {dense + depthwise:,.0f} for products, {depthwise:,.0f} of them depthwise")
            print(f"    convmill, modelled: {products:,} for products, {whole:,} in all")


if __name__ == "__main__":
    main()

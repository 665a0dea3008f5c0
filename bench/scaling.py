#!/usr/bin/env python3
"""Prints the processor time and the memory that `convmill compile` takes for networks of 200 and 2,000 layers."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper


def residual_network(layers: int) -> onnx.ModelProto:
    """3x3 convolutions of 16 channels, each with a ReLU, and every second with a skip connection."""
    rng = np.random.default_rng(0)
    nodes, weights = [], []
    for k in range(layers):
        weights.append(numpy_helper.from_array(rng.normal(0, 0.05, (16, 16, 3, 3)).astype(np.float32), f"w{k}"))
        nodes.append(helper.make_node("Conv", [f"x{k}", f"w{k}"], [f"sum{k}"], pads=[1] * 4))
        if k % 2:
            nodes.append(helper.make_node("Add", [f"sum{k}", f"x{k - 1}"], [f"joined{k}"]))
        nodes.append(helper.make_node("Relu", [nodes[-1].output[0]], [f"x{k + 1}"]))
    ports = [helper.make_tensor_value_info(f"x{k}", onnx.TensorProto.FLOAT, (1, 16, 8, 8)) for k in (0, layers)]
    return helper.make_model(helper.make_graph(nodes, "residual", ports[:1], ports[1:], weights))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=["c", "x86-avx2"])
    parser.add_argument("--convmill", default=Path(__file__).resolve().parents[1] / "build" / "convmill")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for layers in (200, 2000):
            model, usage = Path(folder) / "model.onnx", Path(folder) / "usage"
            onnx.save(residual_network(layers), model)
            for target in args.targets:
                command = [args.convmill, "compile", model, "--target", target, "-o", folder]
                subprocess.run(["time", "-f", "%U %S %M", "-o", usage, *command], check=True, stdout=subprocess.DEVNULL)
                user, system, kilobytes = map(float, usage.read_text().split())
                print(f"{target:12} {layers:5} layers  {user + system:6.2f} s  {kilobytes / 1024:5.0f} MiB", flush=True)


if __name__ == "__main__":
    main()

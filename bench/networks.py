"""Writes ResNet-18, ResNet-50 and MobileNetV2 as PyTorch would export them, with seeded and untrained weights.

NAME-uint8.onnx is the same after ONNX Runtime's static quantisation: QDQ, with int8 weights for each channel.
"""

import argparse
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Image(NamedTuple):
    name: str
    channels: int


class Network:
    """Collects nodes, with weights that keep the activations near 1 in size."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def constant(self, values: Any, dtype: type = np.float32) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def node(self, operator: str, x: Image, *more: str, **attributes: Any) -> Image:
        name = f"{operator.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, [x.name, *more], [name], name, **attributes))
        return Image(name, x.channels)

    def weights(self, gain: float, *shape: int) -> tuple[str, str]:
        spread = gain / np.sqrt(np.prod(shape[1:]))
        return self.constant(self.random.normal(0, spread, shape)), self.constant(self.random.normal(0, 0.1, shape[0]))

    def conv(self, x: Image, channels: int, size: int, stride: int = 1, groups: int = 1, gain: float = 1.4) -> Image:
        weights = self.weights(gain, channels, x.channels // groups, size, size)
        y = self.node("Conv", x, *weights, strides=[stride] * 2, pads=[size // 2] * 4, group=groups)
        return Image(y.name, channels)

    def listed_conv(self, x: Image, row: dict[str, int], gain: float) -> Image:
        """The convolution of a row of conv-layers.csv."""
        weights = self.weights(gain, row["f"], row["c"] // row["groups"], row["kh"], row["kw"])
        strides, pads, dilations = ([row[f"{name}_h"], row[f"{name}_w"]] for name in ("stride", "pad", "dilation"))
        y = self.node("Conv", x, *weights, strides=strides, pads=pads * 2, dilations=dilations, group=row["groups"])
        return Image(y.name, row["f"])

    def relu(self, x: Image) -> Image:
        return self.node("Relu", x)

    def relu6(self, x: Image) -> Image:
        return self.node("Clip", x, self.constant(0), self.constant(6))

    def classify(self, x: Image) -> onnx.ModelProto:
        features = self.node("Flatten", self.node("GlobalAveragePool", x))
        scores = self.node("Gemm", features, *self.weights(1, 1000, x.channels), transB=1)
        return self.finish((1, 3, 224, 224), scores, output_shape=(1, 1000))

    def finish(
        self,
        shape: Sequence[int],
        y: Image,
        dtype: int = onnx.TensorProto.FLOAT,
        output_shape: Sequence[int] | None = None,
    ) -> onnx.ModelProto:
        """The model that takes an image of this shape, called "input", to `y`."""
        image = helper.make_tensor_value_info("input", dtype, shape)
        output = helper.make_tensor_value_info(y.name, dtype, output_shape)
        graph = helper.make_graph(self.nodes, "network", [image], [output], self.constants)
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def resnet(depths: list[int], bottleneck: bool) -> onnx.ModelProto:
    net = Network()
    x = net.relu(net.conv(Image("input", 3), 64, 7, 2))
    x = net.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, depth in enumerate(depths):
        for block in range(depth):
            width, stride = 64 << stage, 2 if stage and not block else 1
            y = net.relu(net.conv(net.relu(net.conv(x, width, 1)) if bottleneck else x, width, 3, stride))
            y = net.conv(y, 4 * width, 1, gain=0.5) if bottleneck else net.conv(y, width, 3, gain=0.5)
            if y.channels != x.channels:
                x = net.conv(x, y.channels, 1, stride, gain=1)
            x = net.relu(net.node("Add", y, x.name))
    return net.classify(x)


def mobilenet_v2() -> onnx.ModelProto:
    net = Network()
    x = net.relu6(net.conv(Image("input", 3), 32, 3, 2))
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for stage, (width, depth, stride) in enumerate(stages):
        for block in range(depth):
            y = net.relu6(net.conv(x, 6 * x.channels, 1)) if stage else x
            y = net.relu6(net.conv(y, y.channels, 3, 1 if block else stride, y.channels))
            y = net.conv(y, width, 1, gain=0.5 if block else 1)
            x = net.node("Add", x, y.name) if block else y
    return net.classify(net.relu6(net.conv(x, 1280, 1)))


class Calibration:
    """The noise from which each tensor's range is taken."""

    def __init__(self) -> None:
        self.images = iter(np.random.default_rng(1).normal(size=(4, 1, 3, 224, 224)).astype(np.float32))

    def get_next(self) -> dict[str, Any] | None:
        return next(({"input": image} for image in self.images), None)


def save(model: onnx.ModelProto, stem: Path) -> None:
    onnx.save(model, f"{stem}.onnx")
    quantization = import_module("onnxruntime.quantization")
    types = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QInt8}
    quantization.quantize_static(f"{stem}.onnx", f"{stem}-uint8.onnx", Calibration(), per_channel=True, **types)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    save(resnet([2, 2, 2, 2], bottleneck=False), folder / "resnet18")
    save(resnet([3, 4, 6, 3], bottleneck=True), folder / "resnet50")
    save(mobilenet_v2(), folder / "mobilenetv2")

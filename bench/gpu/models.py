"""The models that the bundle checks and times."""

import csv
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from networks import Image, Network, resnet


def float_check() -> onnx.ModelProto:
    """One layer of each kind, on an image whose sides differ, with more tiles than a card has multiprocessors."""
    net = Network()
    x = net.relu(net.conv(Image("input", 3), 64, 5, 2))
    x = net.node("MaxPool", x, kernel_shape=[2, 2])
    x = net.relu(net.node("Add", net.conv(net.relu(net.conv(x, 32, 1)), 64, 3), x.name))
    x = net.relu6(net.conv(x, 64, 3, 2, groups=64))
    x = Image(net.node("Conv", x, *net.weights(1, 40, 64, 3, 2), pads=[2, 1, 0, 3], dilations=[2, 1]).name, 40)
    x = net.conv(net.conv(x, 256, 3, 8, groups=2), 37, 3)
    return net.finish((2, 3, 173, 211), net.node("Softmax", net.node("GlobalAveragePool", x), axis=1))


def int8_check(height: int, width: int) -> onnx.ModelProto:
    """Quantised convolutions with zero points, so that padding is not zero."""
    net = Network()
    x, scale, zero = Image("input", 64), net.constant(0.05), net.constant(-7, np.int8)
    for channels, size, stride, groups in [(128, 3, 1, 1), (128, 3, 2, 128), (72, 1, 1, 1), (19, 3, 1, 1)]:
        shape = channels, x.channels // groups, size, size
        weights = net.constant(net.random.integers(-127, 128, shape), np.int8)
        scales = net.constant(net.random.uniform(0.005, 0.015, channels) / np.sqrt(np.prod(shape[1:])))
        bias = net.constant(net.random.integers(-999, 999, channels), np.int32)
        operands = scale, zero, weights, scales, net.constant(np.zeros(channels), np.int8), scale, zero, bias
        y = net.node("QLinearConv", x, *operands, strides=[stride] * 2, pads=[size // 2] * 4, group=groups)
        x = Image(y.name, channels)
    return net.finish((2, 64, height, width), x, TensorProto.INT8)


def layer_rows(file: Path) -> dict[str, dict[str, int]]:
    with file.open(encoding="utf-8-sig", newline="") as lines:
        rows = list(csv.DictReader(lines))
    return {row["name"]: {key: int(row[key]) for key in row if key not in ("name", "family")} for row in rows}


def layer(row: dict[str, int], batch: int) -> onnx.ModelProto:
    """A convolution with bias and ReLU."""
    net = Network()
    y = net.listed_conv(Image("input", row["c"]), row, 1.4)
    return in_half_nhwc(net.finish((1, row["c"], row["h"], row["w"]), net.relu(y)), batch, ends_in_image=True)


def resnet50(batch: int) -> onnx.ModelProto:
    return in_half_nhwc(resnet([3, 4, 6, 3], bottleneck=True), batch, ends_in_image=False)


def in_half_nhwc(model: onnx.ModelProto, batch: int, ends_in_image: bool) -> onnx.ModelProto:
    """The same model in float16, with its images NHWC at both ends, as suits both contenders."""
    graph = model.graph
    _, c, h, w = (axis.dim_value for axis in graph.input[0].type.tensor_type.shape.dim)
    nodes, last = (
        [helper.make_node("Transpose", ["pixels"], ["input"], perm=[0, 3, 1, 2]), *graph.node],
        graph.output[0].name,
    )
    if ends_in_image:
        nodes.append(helper.make_node("Transpose", [last], ["output"], perm=[0, 2, 3, 1]))
    constants = [
        numpy_helper.from_array(numpy_helper.to_array(t).astype(np.float16), t.name) for t in graph.initializer
    ]
    pixels = helper.make_tensor_value_info("pixels", TensorProto.FLOAT16, (batch, h, w, c))
    output = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT16, None)
    halved = helper.make_graph(nodes, graph.name, [pixels], [output], constants)
    return helper.make_model(halved, ir_version=model.ir_version, opset_imports=model.opset_import)


def input_shape(model: onnx.ModelProto) -> list[int]:
    return [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim]

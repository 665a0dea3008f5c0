"""The models that the bundle checks and times."""

import csv
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from networks import Image, Network, mobilenet_v2, resnet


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


def layer(row: dict[str, int], has_residual: bool, batch: int) -> onnx.ModelProto:
    """A convolution with bias and ReLU, and perhaps a second input to add before that."""
    net = Network()
    y = net.listed_conv(Image("input", row["c"]), row, 1.4)
    model = net.finish((1, row["c"], row["h"], row["w"]), net.relu(net.node("Add", y, "skip") if has_residual else y))
    if has_residual:
        rows, columns = (
            (row[side] + 2 * row[f"pad_{side}"] - (row[f"k{side}"] - 1) * row[f"dilation_{side}"] - 1)
            // row[f"stride_{side}"]
            + 1
            for side in "hw"
        )
        model.graph.input.append(helper.make_tensor_value_info("skip", TensorProto.FLOAT, (1, row["f"], rows, columns)))
    return in_half_nhwc(model, batch, ends_in_image=True)


def layers(file: Path) -> dict[str, Callable[[int], onnx.ModelProto]]:
    """By name, what makes each at a given batch. Those that widen ResNet-50's channels come with a residual too."""
    rows = layer_rows(file)
    return {name: partial(layer, row, False) for name, row in rows.items()} | {
        f"{name}+residual": partial(layer, row, True)
        for name, row in rows.items()
        if name.startswith("resnet50_") and row["f"] > row["c"]
    }


def network(make: Callable[[], onnx.ModelProto], batch: int) -> onnx.ModelProto:
    return in_half_nhwc(make(), batch, ends_in_image=False)


NETWORKS: dict[str, Callable[[int], onnx.ModelProto]] = {
    "resnet50": partial(network, partial(resnet, [3, 4, 6, 3], bottleneck=True)),
    "resnet18": partial(network, partial(resnet, [2, 2, 2, 2], bottleneck=False)),
    "mobilenetv2": partial(network, mobilenet_v2),
}


def in_half_nhwc(model: onnx.ModelProto, batch: int, ends_in_image: bool) -> onnx.ModelProto:
    """The same model in float16, with its images NHWC at both ends, as suits both contenders."""
    graph = model.graph
    nodes, inputs, last = list(graph.node), [], graph.output[0].name
    for name, (_, c, h, w) in input_shapes(model).items():
        inputs.append(helper.make_tensor_value_info(f"{name}_pixels", TensorProto.FLOAT16, (batch, h, w, c)))
        nodes.insert(0, helper.make_node("Transpose", [inputs[-1].name], [name], perm=[0, 3, 1, 2]))
    if ends_in_image:
        nodes.append(helper.make_node("Transpose", [last], ["output"], perm=[0, 2, 3, 1]))
    constants = [
        numpy_helper.from_array(numpy_helper.to_array(t).astype(np.float16), t.name) for t in graph.initializer
    ]
    output = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT16, None)
    halved = helper.make_graph(nodes, graph.name, inputs, [output], constants)
    return helper.make_model(halved, ir_version=model.ir_version, opset_imports=model.opset_import)


def input_shapes(model: onnx.ModelProto) -> dict[str, list[int]]:
    return {port.name: [axis.dim_value for axis in port.type.tensor_type.shape.dim] for port in model.graph.input}

#!/usr/bin/env python3
"""Draws shapes, trains a small CNN to name them, and writes the model and samples beside this script."""

from pathlib import Path
from typing import Protocol

import numpy as np
import numpy.typing as npt
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

Floats = npt.NDArray[np.float32]
Labels = npt.NDArray[np.int64]

CLASSES = ("circle", "square", "triangle", "cross")
SIZE = 24
STEPS = 3000
BATCH = 32
HELD_OUT = 2000


def draw(name: str, rng: np.random.Generator) -> Floats:
    """A noisy picture of one shape, of random size, place, angle and brightness."""
    radius, angle = rng.uniform(6.5, 10), rng.uniform(0, 2 * np.pi)
    centre = rng.uniform(radius, SIZE - 1 - radius, 2)
    rows, columns = np.indices((SIZE, SIZE))
    points = (columns - centre[0] + 1j * (rows - centre[1])) * np.exp(1j * angle)
    if name == "circle":
        distance = np.abs(np.abs(points) - radius)
    elif name == "cross":
        distance = np.maximum(np.minimum(np.abs(points.real), np.abs(points.imag)), np.abs(points) - radius)
    else:
        sides = 4 if name == "square" else 3
        normals = np.exp(2j * np.pi * np.arange(sides) / sides)
        distance = np.abs((points[..., None] * normals).real.max(-1) - radius * np.cos(np.pi / sides))
    ink = np.clip(rng.uniform(1.2, 1.7) - distance, 0, 1) * rng.uniform(0.7, 1)
    return np.asarray(ink + rng.normal(0, 0.06, ink.shape), np.float32)


def draw_batch(count: int, rng: np.random.Generator) -> tuple[Floats, Labels]:
    """NHWC pictures of each class in turn, with their labels."""
    labels = np.arange(count, dtype=np.int64) % len(CLASSES)
    return np.stack([draw(CLASSES[label], rng) for label in labels])[..., None], labels


class Parameter:
    """A trained tensor, with its gradient and Adam's running means."""

    def __init__(self, value: npt.ArrayLike) -> None:
        self.value = np.asarray(value, np.float32)
        self.gradient, self.mean, self.square = (np.zeros_like(self.value) for _ in range(3))

    def update(self, step: int) -> None:
        self.mean += 0.1 * (self.gradient - self.mean)
        self.square += 0.001 * (self.gradient**2 - self.square)
        rate = 0.005 * (1 - step / STEPS) * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        self.value -= rate * self.mean / (np.sqrt(self.square) + 1e-8)


class Exporter:
    """Collects a chain of ONNX nodes."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.last = "picture"

    def add(self, operator: str, name: str, *weights: Floats, **attributes: int | list[int]) -> None:
        tensors = [numpy_helper.from_array(weight, f"{name}.{k}") for k, weight in enumerate(weights)]
        node = helper.make_node(operator, [self.last, *(tensor.name for tensor in tensors)], [name], name)
        node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
        self.nodes.append(node)
        self.weights += tensors
        self.last = name

    def model(self) -> onnx.ModelProto:
        picture = helper.make_tensor_value_info("picture", onnx.TensorProto.FLOAT, (1, 1, SIZE, SIZE))
        result = helper.make_tensor_value_info(self.last, onnx.TensorProto.FLOAT, (1, len(CLASSES)))
        graph = helper.make_graph(self.nodes, "shapes", [picture], [result], self.weights)
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


class Layer(Protocol):
    """Works on NHWC tensors and exports to NCHW. `backward` takes the gradient of the latest `forward`'s result."""

    def forward(self, x: Floats) -> Floats: ...
    def backward(self, gradient: Floats, step: int) -> Floats: ...
    def export(self, exporter: Exporter) -> None: ...


class ConvRelu:
    """A dense or depthwise convolution that keeps the picture's size, then a Relu."""

    def __init__(self, name: str, shape: tuple[int, int, int, int], rng: np.random.Generator, groups: int = 1) -> None:
        self.name, self.groups, self.size = name, groups, shape[2]
        self.weight = Parameter(rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape))
        self.bias = Parameter(np.full(shape[0], 0.01))

    def windows(self, x: Floats) -> Floats:
        """The inputs under each window, as (group, pixel, tap)."""
        margin = (self.size // 2,) * 2
        windows = sliding_window_view(np.pad(x, ((0, 0), margin, margin, (0, 0))), (self.size,) * 2, (1, 2))
        return windows.reshape(x[..., 0].size, self.groups, -1).swapaxes(0, 1)

    def convolve(self, x: Floats, weight: Floats) -> Floats:
        filters = weight.reshape(self.groups, -1, weight[0].size)
        sums: Floats = self.windows(x) @ filters.swapaxes(1, 2)
        return sums.swapaxes(0, 1).reshape(*x.shape[:3], -1)

    def forward(self, x: Floats) -> Floats:
        self.x = x
        self.y = np.asarray(np.maximum(self.convolve(x, self.weight.value) + self.bias.value, 0), np.float32)
        return self.y

    def backward(self, gradient: Floats, step: int) -> Floats:
        gradient = gradient * (self.y > 0)
        flipped = self.weight.value[..., ::-1, ::-1]
        before = self.convolve(gradient, flipped.swapaxes(0, 1) if self.groups == 1 else flipped)
        by_group = gradient.reshape(gradient[..., 0].size, self.groups, -1).transpose(1, 2, 0)
        self.weight.gradient = (by_group @ self.windows(self.x)).reshape(flipped.shape)
        self.bias.gradient = gradient.sum((0, 1, 2))
        self.weight.update(step)
        self.bias.update(step)
        return before

    def export(self, exporter: Exporter) -> None:
        kernel, pads = [self.size] * 2, [self.size // 2] * 4
        weights = self.weight.value, self.bias.value
        exporter.add("Conv", self.name, *weights, kernel_shape=kernel, pads=pads, group=self.groups)
        exporter.add("Relu", f"{self.name}_relu")


class MaxPool:
    """Halves the picture's height and width."""

    def __init__(self, name: str) -> None:
        self.name = name

    def forward(self, x: Floats) -> Floats:
        y: Floats = np.maximum.reduce([x[:, row::2, column::2] for row in (0, 1) for column in (0, 1)])
        self.chosen: npt.NDArray[np.bool_] = x == y.repeat(2, 1).repeat(2, 2)
        return y

    def backward(self, gradient: Floats, step: int) -> Floats:
        return gradient.repeat(2, 1).repeat(2, 2) * self.chosen

    def export(self, exporter: Exporter) -> None:
        exporter.add("MaxPool", self.name, kernel_shape=[2, 2], strides=[2, 2])


class Classifier:
    """A dense layer and a softmax. Its `backward` takes the gradient of the scores before the softmax."""

    def __init__(self, features: int, rng: np.random.Generator) -> None:
        self.weight = Parameter(rng.normal(0, 0.1 / np.sqrt(features), (len(CLASSES), features)))
        self.bias = Parameter(np.zeros(len(CLASSES)))

    def forward(self, x: Floats) -> Floats:
        self.x = x.transpose(0, 3, 1, 2)
        scores = self.x.reshape(len(x), -1) @ self.weight.value.T + self.bias.value
        shares = np.exp(scores - scores.max(1, keepdims=True))
        return np.asarray(shares / shares.sum(1, keepdims=True), np.float32)

    def backward(self, gradient: Floats, step: int) -> Floats:
        before = (gradient @ self.weight.value).reshape(self.x.shape).transpose(0, 2, 3, 1)
        self.weight.gradient = gradient.T @ self.x.reshape(len(gradient), -1)
        self.bias.gradient = gradient.sum(0)
        self.weight.update(step)
        self.bias.update(step)
        return before

    def export(self, exporter: Exporter) -> None:
        exporter.add("Flatten", "flatten")
        exporter.add("Gemm", "dense", self.weight.value, self.bias.value, transB=1)
        exporter.add("Softmax", "probabilities")


def make_network(rng: np.random.Generator) -> list[Layer]:
    layers: list[Layer] = [ConvRelu("conv1", (16, 1, 3, 3), rng), MaxPool("pool1")]
    for stage, channels in ((2, 16), (3, 32)):
        layers += [
            ConvRelu(f"depthwise{stage}", (channels, 1, 3, 3), rng, groups=channels),
            ConvRelu(f"pointwise{stage}", (32, channels, 1, 1), rng),
            MaxPool(f"pool{stage}"),
        ]
    return [*layers, Classifier(32 * (SIZE // 8) ** 2, rng)]


def predict(network: list[Layer], x: Floats) -> Floats:
    for layer in network:
        x = layer.forward(x)
    return x


def train(network: list[Layer], rng: np.random.Generator) -> None:
    """Minimises cross-entropy, on fresh pictures at every step."""
    for step in range(1, STEPS + 1):
        pictures, labels = draw_batch(BATCH, rng)
        gradient = predict(network, pictures) - np.eye(len(CLASSES), dtype=np.float32)[labels]
        for layer in reversed(network):
            gradient = layer.backward(gradient, step)


def main() -> None:
    rng = np.random.default_rng(1)
    network = make_network(rng)
    train(network, rng)
    pictures, labels = draw_batch(HELD_OUT, np.random.default_rng(2))
    right = np.count_nonzero(predict(network, pictures).argmax(1) == labels)
    print(f"{right} of {HELD_OUT} held-out pictures named correctly")

    exporter = Exporter()
    for layer in network:
        layer.export(exporter)
    model = exporter.model()
    onnx.checker.check_model(model, full_check=True)
    folder = Path(__file__).parent
    onnx.save(model, folder / "shapes.onnx")
    (folder / "labels.txt").write_text("".join(f"{name}\n" for name in CLASSES))
    for name, picture in zip(CLASSES, pictures, strict=False):
        np.save(folder / f"{name}.npy", picture.reshape(1, 1, SIZE, SIZE))


if __name__ == "__main__":
    main()

"""Runs the bundle's ONNX models in PyTorch, with cuDNN's fused convolutions or without."""

from typing import Any

import onnx
import torch  # type: ignore[import-not-found, unused-ignore]
from onnx import helper, numpy_helper

functional = torch.nn.functional


class Rival:
    """`style` is "fused" (bias, residual and ReLU inside the convolution), "unfused" or "bare" (none of them)."""

    def __init__(self, model: onnx.ModelProto, style: str, dtype: Any, device: str = "cuda") -> None:
        self.style, self.input, self.output = style, model.graph.input[0].name, model.graph.output[0].name
        self.makers = {node.output[0]: node for node in model.graph.node}
        self.constants = {}
        for tensor in model.graph.initializer:
            values = torch.tensor(numpy_helper.to_array(tensor), dtype=dtype, device=device)
            self.constants[tensor.name] = values.to(memory_format=torch.channels_last) if values.ndim == 4 else values
        self.unbiased: set[str] = set()
        for node in model.graph.node:
            if node.op_type == "Add" and all(self.makers[name].op_type == "Conv" for name in node.input):
                # A shortcut's bias joins that of the other branch, and so needs no kernel of its own.
                main, shortcut = (self.makers[name] for name in node.input)
                self.constants[main.input[2]] += self.constants[shortcut.input[2]]
                self.unbiased.add(shortcut.output[0])

    def __call__(self, pixels: Any) -> Any:
        return self.value(self.output, {**self.constants, self.input: pixels})

    def value(self, name: str, known: dict[str, Any]) -> Any:
        if name not in known:
            node = self.makers[name]
            known[name] = self.rectified(node.input[0], known) if node.op_type == "Relu" else self.compute(node, known)
        return known[name]

    def convolution(self, node: onnx.NodeProto, known: dict[str, Any]) -> list[Any]:
        """Input, filter, bias, strides, padding, dilations and groups."""
        given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        x, weights, bias = (self.value(name, known) for name in node.input)
        bias = None if self.style == "bare" or node.output[0] in self.unbiased else bias
        return [x, weights, bias, given["strides"], given["pads"][:2], given.get("dilations", [1, 1]), given["group"]]

    def rectified(self, name: str, known: dict[str, Any]) -> Any:
        node = self.makers[name]
        if self.style != "fused":
            return self.value(name, known) if self.style == "bare" else self.value(name, known).relu_()
        if node.op_type == "Conv":
            return torch.cudnn_convolution_relu(*self.convolution(node, known))
        x, weights, *rest = self.convolution(self.makers[node.input[0]], known)
        return torch.cudnn_convolution_add_relu(x, weights, self.value(node.input[1], known), 1, *rest)

    def compute(self, node: onnx.NodeProto, known: dict[str, Any]) -> Any:
        given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        x, *more = (self.value(name, known) for name in node.input)
        operators = {
            "Conv": lambda: functional.conv2d(*self.convolution(node, known)),
            "Transpose": lambda: x.permute(given["perm"]),
            "Add": lambda: x.add_(more[0]),
            "MaxPool": lambda: functional.max_pool2d(x, given["kernel_shape"], given["strides"], given["pads"][:2]),
            "GlobalAveragePool": lambda: x.mean((2, 3), keepdim=True),
            "Flatten": lambda: x.flatten(1),
            "Gemm": lambda: functional.linear(x, *more),
        }
        return operators[node.op_type]()

"""Runs the bundle's ONNX models in PyTorch, with cuDNN's fused convolutions or without, and in TensorRT."""

import importlib
from collections import Counter
from collections.abc import Callable
from typing import Any

import onnx
import torch  # type: ignore[import-not-found, unused-ignore]
from onnx import helper, numpy_helper

functional = torch.nn.functional
# Given a layer's name and its forms, names one of those.
Choose = Callable[[str, dict[str, Callable[[], Any]]], str]


class Rival:
    """`style` is "fused" (bias, residual and ReLU inside the convolution), "unfused", "bare" (none of them), or
    "mixed", where each layer takes the form that `choose` names in the first run."""

    def __init__(
        self, model: onnx.ModelProto, style: str, dtype: Any, device: str = "cuda", choose: Choose | None = None
    ) -> None:
        self.style, self.choose, self.output = style, choose, model.graph.output[0].name
        self.inputs = [port.name for port in model.graph.input]
        self.chosen: dict[str, str] = {}
        self.makers = {node.output[0]: node for node in model.graph.node}
        self.constants: dict[str, Any] = {}
        for tensor in model.graph.initializer:
            values = torch.tensor(numpy_helper.to_array(tensor), dtype=dtype, device=device)
            if values.ndim == 4:
                values = values.to(memory_format=torch.channels_last)
            self.constants[tensor.name] = values if values.ndim else values.item()
        self.unbiased: set[str] = set()
        uses = Counter(name for node in model.graph.node for name in node.input)
        for node in model.graph.node:
            if node.op_type == "Add" and all(
                self.makers[name].op_type == "Conv" and uses[name] == 1 for name in node.input
            ):
                # A shortcut's bias joins that of the other branch, and so needs no kernel of its own.
                main, shortcut = (self.makers[name] for name in node.input)
                self.constants[main.input[2]] += self.constants[shortcut.input[2]]
                self.unbiased.add(shortcut.output[0])

    def __call__(self, *inputs: Any) -> Any:
        return self.value(self.output, self.constants | dict(zip(self.inputs, inputs, strict=True)))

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
        """The ReLU of a convolution, or of its sum with a residual."""
        node = self.makers[name]
        adds = node.op_type == "Add"
        x, weights, *rest = self.convolution(self.makers[node.input[0]] if adds else node, known)
        residual = self.value(node.input[1], known) if adds else None

        def bare() -> Any:
            return functional.conv2d(x, weights, *rest)

        def fused() -> Any:
            if adds:
                return torch.cudnn_convolution_add_relu(x, weights, residual, 1, *rest)
            return torch.cudnn_convolution_relu(x, weights, *rest)

        forms = {"fused": fused, "unfused": lambda: (bare().add_(residual) if adds else bare()).relu_()}
        if self.style == "mixed" and self.choose and name not in self.chosen:
            self.chosen[name] = self.choose(name, forms)
        return (forms | {"bare": bare})[self.chosen.get(name, self.style)]()

    def compute(self, node: onnx.NodeProto, known: dict[str, Any]) -> Any:
        given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        x, *more = (self.value(name, known) for name in node.input)
        operators = {
            "Conv": lambda: functional.conv2d(*self.convolution(node, known)),
            "Add": lambda: more[0] if self.style == "bare" else x + more[0],
            "Clip": lambda: x if self.style == "bare" else x.clamp_(*more),
            "Transpose": lambda: x.permute(given["perm"]),
            "MaxPool": lambda: functional.max_pool2d(x, given["kernel_shape"], given["strides"], given["pads"][:2]),
            "GlobalAveragePool": lambda: x.mean((2, 3), keepdim=True),
            "Flatten": lambda: x.flatten(1),
            "Gemm": lambda: functional.linear(x, *more),
        }
        return operators[node.op_type]()


class TensorRT:
    """The model as one engine, in its own types. TensorRT 10 or later times its tactics for each layer itself."""

    def __init__(self, model: onnx.ModelProto) -> None:
        trt = importlib.import_module("tensorrt")
        self.logger = trt.Logger(trt.Logger.WARNING)
        builder = trt.Builder(self.logger)
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, self.logger)
        if not parser.parse(onnx.shape_inference.infer_shapes(model).SerializeToString()):
            raise RuntimeError(parser.get_error(0))
        built = builder.build_serialized_network(network, builder.create_builder_config())
        self.runtime = trt.Runtime(self.logger)
        self.engine = self.runtime.deserialize_cuda_engine(built)
        self.context = self.engine.create_execution_context()
        self.ports = [port.name for port in (*model.graph.input, *model.graph.output)]

    def __call__(self, *inputs: Any) -> Any:
        output = torch.empty(tuple(self.engine.get_tensor_shape(self.ports[-1])), dtype=torch.float16, device="cuda")
        for port, tensor in zip(self.ports, (*inputs, output), strict=True):
            self.context.set_tensor_address(port, tensor.data_ptr())
        if not self.context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
            raise RuntimeError("the engine did not start")
        return output

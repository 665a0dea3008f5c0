"""What stands in for LiteRT's Interpreter."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from convmill import _core
from convmill._errors import UsageError
from convmill._model import Model
from convmill._source import OPEN, File, Source, read_model


class _Subgraph:
    """One signature, with the tensors at its ends."""

    def __init__(self, model: File | bytes, described: dict[str, Any], threads: int) -> None:
        self.inputs: list[dict[str, Any]] = described["inputs"]
        self.outputs: list[dict[str, Any]] = described["outputs"]
        self.shapes = {port["index"]: tuple(port["shape"]) for port in self.inputs + self.outputs}
        self.tensors: dict[int, NDArray[Any]] = {}
        # LiteRT can resize any input, whatever the file says.
        source = Source(model, {"threads": threads, "signature": described["key"] or None}, opens_extents=True)
        self._model = Model(source)
        self.stream = self._model.stream()

    def allocate(self) -> None:
        shapes = [self.shapes[port["index"]] for port in self.inputs]
        variant = self._model._variant_for(shapes, [port["dtype"] for port in self.inputs])
        for port, shape in zip(self.outputs, variant.output_shapes(variant.samples_in(shapes)), strict=False):
            self.shapes[port["index"]] = shape
        if {index: array.shape for index, array in self.tensors.items()} != self.shapes:
            ports = self.inputs + self.outputs
            self.tensors = {port["index"]: np.zeros(self.shapes[port["index"]], port["dtype"]) for port in ports}

    def invoke(self) -> None:
        results = self.stream.run(*[self.tensors[port["index"]] for port in self.inputs])
        for port, result in zip(self.outputs, results, strict=True):
            self.tensors[port["index"]] = result
            self.shapes[port["index"]] = result.shape

    def details(self, port: dict[str, Any]) -> dict[str, Any]:
        scales, zero_points = port["scales"], port["zero_points"]
        return {
            "name": port["name"],
            "index": port["index"],
            "shape": np.array(self.shapes[port["index"]], np.int32),
            "shape_signature": np.array(port["shape_signature"], np.int32),
            "dtype": np.dtype(port["dtype"]).type,
            "quantization": (scales[0], zero_points[0]) if len(scales) == len(zero_points) == 1 else (0.0, 0),
            "quantization_parameters": {
                "scales": np.array(scales, np.float32),
                "zero_points": np.array(zero_points, np.int32),
                "quantized_dimension": port["quantized_dimension"],
            },
            "sparsity_parameters": {},
        }


class SignatureRunner:
    """Takes the inputs of a signature as keywords, and gives its outputs by name."""

    def __init__(self, subgraph: _Subgraph) -> None:
        self._subgraph = subgraph
        self._inputs = {name: port for port in subgraph.inputs for name in port["names"]}
        self._outputs = {name: k for k, port in enumerate(subgraph.outputs) for name in port["names"]}

    def __call__(self, **inputs: ArrayLike) -> dict[str, NDArray[Any]]:
        if inputs.keys() != self._inputs.keys():
            raise UsageError(f"The signature takes the inputs {sorted(self._inputs)}, not {sorted(inputs)}")
        results = self._subgraph.stream.run(*[inputs[port["names"][0]] for port in self._subgraph.inputs])
        return {name: results[k] for name, k in self._outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._subgraph.details(port) for name, port in self._inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._subgraph.details(self._subgraph.outputs[k]) for name, k in self._outputs.items()}


class Interpreter:
    """Runs a .tflite model on this CPU, with no delegate. Only its inputs and outputs can be set or read."""

    def __init__(
        self,
        model_path: File | None = None,
        model_content: bytes | None = None,
        experimental_delegates: object = None,
        num_threads: int | None = None,
        **_: Any,
    ) -> None:
        model = model_path or model_content
        if not model or (model_path and model_content):
            raise UsageError("Give either `model_path` or `model_content`")
        self._threads = max(num_threads or 1, 1)
        name, content = read_model(model)
        self._content = bytes(content)
        self._signatures = {each["key"]: each for each in json.loads(_core.describe_tflite(name, content))}
        self._subgraphs: dict[str, _Subgraph] = {}
        self._main = self._subgraph(next(iter(self._signatures)))

    def allocate_tensors(self) -> None:
        """Compiles the model for the inputs' shapes."""
        self._main.allocate()

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        port = self._port(input_index, self._main.inputs)
        shape, allowed = tuple(map(int, tensor_size)), port["shape_signature"]
        if len(shape) != len(allowed) or (
            strict and any(a not in (OPEN, b) for a, b in zip(allowed, shape, strict=True))
        ):
            raise UsageError(f"Cannot resize {port['name']} to {shape}: its signature is {tuple(allowed)}")
        if shape != self._main.shapes[input_index]:
            self._main.shapes[input_index] = shape
            self._main.tensors = {}

    def get_input_details(self) -> list[dict[str, Any]]:
        return [self._main.details(port) for port in self._main.inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [self._main.details(port) for port in self._main.outputs]

    def get_tensor_details(self) -> list[dict[str, Any]]:
        return self.get_input_details() + self.get_output_details()

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        port, tensor, array = self._port(tensor_index, self._main.inputs), self._tensor(tensor_index), np.asarray(value)
        if (array.dtype.name, array.shape) != (tensor.dtype.name, tensor.shape):
            raise UsageError(
                f"Cannot set tensor: got {array.dtype}{array.shape}, but expected {tensor.dtype}{tensor.shape} "
                f"for input {tensor_index}, name: {port['name']}"
            )
        tensor[...] = array

    def get_tensor(self, tensor_index: int) -> NDArray[Any]:
        return self._tensor(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], NDArray[Any]]:
        """A function that gives the tensor itself, and not a copy."""
        return lambda: self._tensor(tensor_index)

    def invoke(self) -> None:
        if not self._main.tensors:
            raise RuntimeError("Call allocate_tensors() before invoke()")
        self._main.invoke()

    def reset_all_variables(self) -> None:
        for subgraph in self._subgraphs.values():
            subgraph.stream.reset()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {kind: sorted(name for port in each[kind] for name in port["names"]) for kind in ("inputs", "outputs")}
            for key, each in self._signatures.items()
            if key
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        keys = list(self.get_signature_list())
        key = keys[0] if signature_key is None and len(keys) == 1 else signature_key
        if key is None or key not in keys:
            raise UsageError(f"Name one of the model's signatures, which are {keys}")
        return SignatureRunner(self._subgraph(key))

    def _subgraph(self, key: str) -> _Subgraph:
        if key not in self._subgraphs:
            self._subgraphs[key] = _Subgraph(self._content, self._signatures[key], self._threads)
        return self._subgraphs[key]

    def _port(self, index: int, ports: list[dict[str, Any]]) -> dict[str, Any]:
        for port in ports:
            if port["index"] == index:
                return port
        raise UsageError(f"Invalid tensor index {index}: it must be one of {[port['index'] for port in ports]}")

    def _tensor(self, index: int) -> NDArray[Any]:
        self._port(index, self._main.inputs + self._main.outputs)
        if not self._main.tensors:
            raise UsageError("The tensor is unallocated: call allocate_tensors() first")
        return self._main.tensors[index]

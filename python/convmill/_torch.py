"""PyTorch's modules, by way of its own exporter. Nothing else in the package imports torch."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from convmill._errors import ModelError, UsageError
from convmill._model import Model, compile

SAMPLED_ELEMENTS = 16


def exported(module: Any, example_inputs: Any) -> bytes:
    """The module as an ONNX model, for inputs of these shapes."""
    if not isinstance(module, torch.nn.Module):
        raise UsageError(f"compile: error: a {type(module).__name__} is no path, bytes or torch.nn.Module")
    if example_inputs is None:
        raise UsageError("compile: error: a module needs example_inputs")
    inputs = tuple(example_inputs) if isinstance(example_inputs, tuple | list) else (example_inputs,)
    with torch.no_grad():
        program = torch.export.export(module, tuple(torch.as_tensor(each) for each in inputs)).run_decompositions({})
    if changed := [
        *program.graph_signature.buffers_to_mutate.values(),
        *program.graph_signature.user_inputs_to_mutate.values(),
    ]:
        raise ModelError(
            f"compile: error: the module writes to {changed[0]}, and convmill does only inference\n"
            "  hint: call its eval() first"
        )
    return bytes(torch.onnx.export(program, verbose=False).model_proto.SerializeToString())


def backend(graph: Any, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None) -> Callable[..., Any]:
    """For torch.compile(module, backend="convmill"). `options` are keywords of `convmill.compile`."""
    placeholders = graph.graph.find_nodes(op="placeholder")
    weights = [
        k
        for k, (node, given) in enumerate(zip(placeholders, example_inputs, strict=True))
        if isinstance(given, torch.nn.Parameter) or node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    ]
    return _CompiledGraph(graph, weights, dict(options or {}))


class _Bound(torch.nn.Module):  # type: ignore[misc]
    """A graph with all but some of its arguments given."""

    def __init__(self, graph: Any, arguments: Sequence[Any], free: Sequence[int]) -> None:
        super().__init__()
        self.graph, self.free = graph, free
        self.arguments = [None if isinstance(each, torch.Tensor) else each for each in arguments]
        for k, each in enumerate(arguments):
            if isinstance(each, torch.Tensor) and k not in free:
                self.register_buffer(f"weight{k}", each.detach())
        self.train(False)

    def forward(self, *inputs: Any) -> Any:
        given = dict(zip(self.free, inputs, strict=True))
        outputs = self.graph(
            *[given.get(k, getattr(self, f"weight{k}", each)) for k, each in enumerate(self.arguments)]
        )
        return [each for each in outputs if isinstance(each, torch.Tensor)]


class _Weights:
    """Some tensors as they were when they were compiled in."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        self._tensors = tensors  # so that nothing else takes their addresses
        self._marks = self._marks_of(tensors)
        # A write through `.data` leaves the version as it was, so a few elements of each are compared too.
        flat = [each.detach().view(-1) for each in tensors if each.is_cpu and each.is_contiguous()]
        rows = [each.view(torch.uint8).numpy().reshape(-1, each.element_size()) for each in flat]
        self._samples = [each[:: max(len(each) // SAMPLED_ELEMENTS, 1)] for each in rows]
        self._sampled = [each.tobytes() for each in self._samples]

    def are(self, tensors: Sequence[Any]) -> bool:
        return self._marks == self._marks_of(tensors) and self._sampled == [each.tobytes() for each in self._samples]

    @staticmethod
    def _marks_of(tensors: Sequence[Any]) -> list[tuple[int, int]]:
        return [(each.data_ptr(), 0 if each.is_inference() else each._version) for each in tensors]


@dataclass
class _Specialization:
    weights: _Weights
    model: Model
    outputs: list[Any]
    """The graph's outputs, with the type of each tensor in its place."""


class _CompiledGraph:
    """Dynamo passes the weights as arguments, and may share one graph among shapes and among modules of one class."""

    def __init__(self, graph: Any, weights: Sequence[int], options: dict[str, Any]) -> None:
        self._graph, self._weights, self._options = graph, weights, options
        self._lock = threading.Lock()
        self._known: dict[tuple[Any, ...], _Specialization] = {}

    def __call__(self, *arguments: Any) -> Any:
        weights = [arguments[k] for k in self._weights]
        others = sorted(set(range(len(arguments))).difference(self._weights))
        free = [k for k in others if isinstance(arguments[k], torch.Tensor)]
        key = (*map(id, weights[:1]), *[arguments[k].shape if k in free else arguments[k] for k in others])
        with self._lock:
            if key not in self._known or not self._known[key].weights.are(weights):
                self._known[key] = self._specialized(arguments, free, weights)
            known = self._known[key]
        results = iter(known.model.run(*[_as_input(arguments[k]) for k in free]))
        outputs = [
            torch.as_tensor(next(results)).to(each) if isinstance(each, torch.dtype) else each for each in known.outputs
        ]
        if not torch.is_grad_enabled():
            return outputs
        tracked = [each for each in arguments if isinstance(each, torch.Tensor) and each.requires_grad][:1]
        return [_NoGradient.apply([each], *tracked) if tracked and _is_real(each) else each for each in outputs]

    def _specialized(self, arguments: Sequence[Any], free: Sequence[int], weights: Sequence[Any]) -> _Specialization:
        inputs = [arguments[k].detach() for k in free]
        on_gpu = any(each.is_cuda for each in inputs)
        options = {"target": _cuda_target()} if on_gpu else {"threads": torch.get_num_threads()}
        model = compile(_Bound(self._graph, arguments, free), example_inputs=inputs, **{**options, **self._options})
        with torch.no_grad():
            outputs = [each.dtype if isinstance(each, torch.Tensor) else each for each in self._graph(*arguments)]
        return _Specialization(_Weights(weights), model, outputs)


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    """So that training fails, where it would otherwise learn nothing."""

    @staticmethod
    def forward(context: Any, results: list[Any], tracked: Any) -> Any:
        return results[0]

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        raise UsageError("convmill: error: it does only inference, so there is no gradient")


def _is_real(output: Any) -> bool:
    return isinstance(output, torch.Tensor) and bool(output.is_floating_point())


def _as_input(tensor: Any) -> Any:
    """NumPy lacks bfloat16."""
    tensor = tensor.detach()
    if tensor.is_cuda:
        return tensor.contiguous()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


def _cuda_target() -> str:
    major, _ = torch.cuda.get_device_capability()
    return {7: "cuda-sm75", 9: "cuda-sm90a", 10: "cuda-sm100a"}.get(major, "cuda-sm80")

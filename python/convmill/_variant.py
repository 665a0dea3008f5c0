"""A model for one set of shapes."""

import json
import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convmill import _core
from convmill._built import Built
from convmill._errors import ToolError, UsageError
from convmill._source import Source

Shape = tuple[int, ...]


class Variant:
    """It comes from the cache, or is compiled now and built when it is first run. Or it comes from a saved file."""

    def __init__(self, origin: Source | Built, shapes: Sequence[str] = ()) -> None:
        self._source = origin if isinstance(origin, Source) else None
        self._shapes = shapes
        self._lock = threading.RLock()
        self._compiled: _core.Compiled | None = None
        self._runner: _core.Runner | None = None
        self._built = origin if isinstance(origin, Built) else Built.from_cache(origin, origin.key(shapes))
        self.description = self._built.description if self._built else json.loads(self.compiled().description())
        self.inputs: list[dict[str, Any]] = self.description["manifest"]["inputs"]
        self.outputs: list[dict[str, Any]] = self.description["manifest"]["outputs"]
        self.is_library = self.description["runs_on"] is not None
        self.has_plain_outputs = not any("rows_output" in port or port["dtype"] == "bfloat16" for port in self.outputs)

    def compiled(self) -> _core.Compiled:
        with self._lock:
            if self._source is None:
                raise UsageError("convmill: error: a model that was loaded has only its built code")
            self._compiled = self._compiled or self._source.compile(self._shapes)
            return self._compiled

    def built(self) -> Built:
        with self._lock:
            if self._built is None:
                assert self._source is not None
                if not self.is_library:
                    target = self.description["manifest"]["target"]
                    raise UsageError(f"convmill: error: code for {target} cannot be loaded into a process here")
                key = self._source.key(self._shapes)
                files = self._source.external_digests([os.fsdecode(name) for name in self.compiled().external_files()])
                sources, weights = self.compiled().library_sources(), self.compiled().weights()
                self._compiled = None  # Its graphs have the weights too, and it is seldom wanted again.
                self._built = Built.of(self.description, sources.build(), weights)
                self._built.to_cache(key, files)
            return self._built

    def runner(self) -> _core.Runner:
        with self._lock:
            if self._runner is None:
                code, *weights = self.built().blobs
                inputs, outputs = (
                    [(_storage(port), port["shape"], "batched" in port) for port in ports]
                    for ports in (self.inputs, self.outputs)
                )
                runner = _core.Runner(code, weights, inputs, outputs, self.description["failures"])
                if not runner.suits_this_cpu():
                    target, needs = self.description["manifest"]["target"], self.description["needs"]
                    raise ToolError(
                        f"convmill: error: this processor cannot run code for {target}, which needs {needs}"
                    )
                self._runner = runner
            return self._runner

    def samples_in(self, shapes: Sequence[Shape]) -> int | None:
        """How many runs inputs of these shapes take. None if they do not fit."""
        counts = set()
        for port, shape in zip(self.inputs, shapes, strict=True):
            if "batched" in port and shape and list(shape[1:]) == port["shape"][1:]:
                counts.add(shape[0])
            elif list(shape) != port["shape"]:
                return None
        return None if len(counts) > 1 else max(counts, default=1)

    def run(self, given: Sequence[NDArray[Any]], state: _core.State | None) -> list[NDArray[Any]]:
        samples = self.samples_in([array.shape for array in given])
        for port, array in zip(self.inputs, given, strict=True):
            if not _can_convert(array, port) or (samples is None and list(array.shape) != port["shape"]):
                raise UsageError(
                    f"{port['name']}: error: the input is {array.dtype.name}{array.shape}, "
                    f"but the model takes {port['dtype']}{tuple(port['shape'])}"
                )
        arrays = tuple(_converted(array, port) for port, array in zip(self.inputs, given, strict=True))
        outputs = self.runner().run(arrays, state) if self.is_library else self._run_elsewhere(arrays, samples, state)
        assert outputs is not None
        counts = {k: port["rows_output"] for k, port in enumerate(self.outputs) if "rows_output" in port}
        for k, count in counts.items():
            outputs[k] = outputs[k][: outputs[count].item()]
        return [
            (array.astype(np.int32) << 16).view(np.float32) if port["dtype"] == "bfloat16" else array
            for k, (array, port) in enumerate(zip(outputs, self.outputs, strict=True))
            if k not in counts.values()
        ]

    def output_shapes(self, samples: int | None) -> list[Shape]:
        shapes = [tuple(port["shape"]) for port in self.outputs]
        return [
            (shape[0] * samples, *shape[1:]) if "batched" in port and samples is not None else shape
            for port, shape in zip(self.outputs, shapes, strict=True)
        ]

    def _run_elsewhere(
        self, inputs: Sequence[NDArray[Any]], samples: int | None, state: _core.State | None
    ) -> list[NDArray[Any]]:
        shapes = self.output_shapes(samples)
        outputs = [np.empty(shape, _storage(port)) for port, shape in zip(self.outputs, shapes, strict=True)]
        for sample in range(samples or 0):
            tensors = [
                _core.Tensor(port["name"], _as_bytes(array, samples if "batched" in port else None, sample))
                for port, array in zip(self.inputs + self.outputs, [*inputs, *outputs], strict=True)
            ]
            self.compiled().run(tensors[: len(inputs)], tensors[len(inputs) :], state or _core.State())
        return outputs


def _as_bytes(array: NDArray[Any], samples: int | None, sample: int) -> NDArray[np.uint8]:
    """Of one sample, or of the whole array if it has none."""
    rows = array.reshape(samples or 1, -1).view(np.uint8)
    return np.asarray(rows[sample if samples else 0])


def _storage(port: dict[str, Any]) -> np.dtype[Any]:
    """NumPy lacks bfloat16."""
    dtype: np.dtype[Any] = np.dtype("uint16" if port["dtype"] == "bfloat16" else port["dtype"])
    return dtype


def _can_convert(array: NDArray[Any], port: dict[str, Any]) -> bool:
    takes_reals = "float" in port["dtype"] or "scale" in port
    return array.dtype.name == _storage(port).name or (array.dtype.kind == "f" and takes_reals)


def _converted(array: NDArray[Any], port: dict[str, Any]) -> NDArray[Any]:
    storage = _storage(port)
    if array.dtype.name == storage.name or storage.kind == "f" or array.size == 0:
        return np.require(array, storage, ["C", "A"]).view(storage)
    result = np.empty(array.shape, storage)
    floats = _core.Tensor(port["name"], np.require(array, np.float32, ["C", "A"]))
    stored = _core.Tensor.writable(port["name"], result.reshape(-1).view(np.uint8))
    floats.convert_to(stored, port["dtype"], port.get("scale"), port.get("zero_point", 0))
    return result

"""Whole models."""

import contextlib
import copy
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from convmill import _core
from convmill._built import read_built, write_built
from convmill._dlpack import borrow, current_stream, empty_like, is_on_gpu
from convmill._errors import ModelError, UsageError
from convmill._source import OPEN, DeclaredInput, File, Source
from convmill._variant import Shape, Variant

Stage = Literal["graph", "loops", "schedule", "scheduled", "threads", "source"]
MOST_LOADED_SHAPES = 256


class Module(Protocol):
    """A torch.nn.Module."""

    training: bool


class Model:
    """What `compile` and `load` give. Any number of threads may call it.

    Its code is built when it is first called. If the model has dynamic extents, that happens for each new shape.
    """

    def __init__(self, source: Source | None, loaded: Sequence[Variant] = ()) -> None:
        self._source = source
        self._lock = threading.Lock()
        self._variants: dict[tuple[str, ...], Variant] = {(str(k),): variant for k, variant in enumerate(loaded)}
        self._is_dynamic = source is not None and any(map(_is_open, source.inputs))
        self._default = loaded[0] if loaded else None
        # The runner of the last call. It gives None unless the inputs suit it as they are.
        self._run_again: Callable[[tuple[Any, ...], _core.State | None], list[NDArray[Any]] | None] = lambda *_: None
        if source is not None and all(each["default_shape"] is not None for each in source.inputs):
            self._usual()  # so that what is wrong with the model is said now

    @property
    def manifest(self) -> dict[str, Any]:
        """The content of NAME.json."""
        return dict(copy.deepcopy(self._usual().description["manifest"]))

    @property
    def runs_on(self) -> str:
        """Such as "cortex-m4 code on QEMU's mps2-an386"."""
        return str(self._usual().description["runs_on"] or self._usual().compiled().runs_on())

    def __call__(self, *inputs: ArrayLike, stream: int | None = None) -> Any:
        """As `run`, but gives a model's only output on its own, and several as a tuple."""
        outputs = self._run_again(inputs, None) or self._run(inputs, None, stream)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, *inputs: ArrayLike, stream: int | None = None) -> list[Any]:
        """Runs the generated code, without the GIL.

        On this CPU it reads contiguous arrays of the model's own types where they lie, and writes straight to the
        results. Other floats are converted or quantised first. A bfloat16 output comes as float32, and one of
        varying length is cut to its valid rows. A model with state starts from a reset; see `stream`.

        On a CUDA target, tensors on a GPU give tensors there, and the work is only queued: in `stream`, or else in the
        current stream of their library.
        """
        return self._run_again(inputs, None) or self._run(inputs, None, stream)

    def stream(self) -> "Stream":
        """Starts a sequence of calls, each of which finds the state that the one before left."""
        return Stream(self)

    def show(self, stage: Stage) -> str:
        """One stage of the compilation, as `convmill show` prints it."""
        if stage not in _core.Stage.__members__:
            raise UsageError(
                f"show: error: there is no stage {stage!r}; there are {', '.join(_core.Stage.__members__)}"
            )
        return self._usual().compiled().show(_core.Stage[stage])

    def report(self) -> str:
        """The HTML page that `convmill compile --report` writes."""
        return self._usual().compiled().report()

    def save(self, folder: File) -> list[Path]:
        """Writes the sources, the header and the manifest, as `convmill compile` does, and gives their paths."""
        return [Path(folder, name) for name in self._usual().compiled().save(os.fsencode(folder))]

    def save_built(self, file: File) -> None:
        """Writes one file for `load`, with the built code and its weights, for each shape that has been used."""
        with self._lock:
            variants = list(self._variants.values())
        write_built(file, [variant.built() for variant in variants or [self._usual()]])

    def __repr__(self) -> str:
        if self._default is None:
            return "<convmill.Model with dynamic shapes>"
        manifest = self._default.description["manifest"]
        return f"<convmill.Model {manifest['name']} for {manifest['target']}>"

    def _usual(self) -> Variant:
        """For the model's own shapes, with an open batch as 1."""
        self._default = self._default or self._variant(())
        return self._default

    def _variant(self, shapes: tuple[str, ...]) -> Variant:
        assert self._source is not None
        with self._lock:
            variant = self._variants.pop(shapes, None) or Variant(self._source, shapes)
            self._variants[shapes] = variant
            if len(self._variants) > MOST_LOADED_SHAPES:
                del self._variants[next(iter(self._variants))]
            return variant

    def _variant_for(self, shapes: Sequence[Shape], dtypes: Sequence[str]) -> Variant:
        count = len(self._source.inputs if self._source and self._is_dynamic else self._usual().inputs)
        if len(shapes) != count:
            raise UsageError(f"--input: error: the model takes {count} inputs, not {len(shapes)}")
        if self._source is None:
            return self._loaded_for(shapes)
        if not self._is_dynamic:
            return self._usual()
        inputs = list(zip(self._source.inputs, shapes, dtypes, strict=True))
        for declared, shape, _ in inputs:
            _check_shape(declared, shape)
        # A batch runs on the code for one sample, if the model keeps its samples apart.
        one = tuple(word for declared, shape, dtype in inputs for word in _fixing(declared, shape, dtype, batch=1))
        whole = tuple(word for declared, shape, dtype in inputs for word in _fixing(declared, shape, dtype))
        if one != whole and whole not in self._variants and not self._source.is_for_gpu:
            with contextlib.suppress(ModelError):
                if self._variant(one).samples_in(shapes) is not None:
                    return self._variant(one)
        return self._variant(whole)

    def _loaded_for(self, shapes: Sequence[Shape]) -> Variant:
        for variant in self._variants.values():
            if variant.samples_in(shapes) is not None or len(self._variants) == 1:
                return variant
        known = [[tuple(port["shape"]) for port in variant.inputs] for variant in self._variants.values()]
        raise UsageError(f"convmill: error: the inputs are {list(shapes)}, but the file has code only for {known}")

    def _run(self, inputs: Sequence[ArrayLike], state: _core.State | None, stream: int | None = None) -> list[Any]:
        if inputs and is_on_gpu(inputs[0]):
            return self._run_on_gpu(inputs, state, current_stream(inputs[0]) if stream is None else stream)
        arrays = [np.asarray(given) for given in inputs]
        variant = self._variant_for([array.shape for array in arrays], [array.dtype.name for array in arrays])
        outputs = variant.run(arrays, state)
        if variant.is_library and variant.has_plain_outputs:
            self._run_again = variant.runner().run
        return outputs

    def _run_on_gpu(self, inputs: Sequence[Any], state: _core.State | None, stream: int) -> list[Any]:
        tensors = [borrow(f"input {k}", given, stream) for k, given in enumerate(inputs)]
        variant = self._variant_for([tuple(each.shape) for each in tensors], [each.dtype for each in tensors])
        outputs = [empty_like(inputs[0], port["dtype"], port["shape"]) for port in variant.outputs]
        tensors += [borrow("an output", each, stream, writable=True) for each in outputs]
        variant.compiled().run_on_gpu(tensors, state, stream)
        return outputs


class Stream:
    """A model with a state of its own. It is called as the model is."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._state = _core.State()

    def __call__(self, *inputs: ArrayLike) -> Any:
        outputs = self.run(*inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, *inputs: ArrayLike) -> list[NDArray[Any]]:
        return self._model._run_again(inputs, self._state) or self._model._run(inputs, self._state)

    def reset(self) -> None:
        self._state = _core.State()


def _is_open(declared: DeclaredInput) -> bool:
    return declared["shape"] is None or OPEN in declared["shape"]


def _check_shape(declared: DeclaredInput, shape: Shape) -> None:
    wanted = declared["shape"]
    if wanted is None:
        return
    if len(wanted) != len(shape) or any(a not in (OPEN, b) for a, b in zip(wanted, shape, strict=True)):
        pattern = ", ".join("?" if extent == OPEN else str(extent) for extent in wanted)
        raise UsageError(f"{declared['name']}: error: the input is {shape}, but the model takes ({pattern})")


def _fixing(declared: DeclaredInput, shape: Shape, dtype: str, batch: int | None = None) -> list[str]:
    """The value of --input-shape, if one is needed."""
    if batch is not None and len(shape) > 1 and (declared["shape"] or [1])[0] == OPEN:
        shape = (batch, *shape[1:])
    if list(shape) == declared["default_shape"]:
        return []
    # NumPy makes float64 unless it is told otherwise.
    kind = "" if declared["dtype"] or dtype == "float64" else f":{dtype}"
    return [f"{declared['name']}={'x'.join(map(str, shape))}{kind}"]


def compile(
    model: File | bytes | bytearray | memoryview | Module,
    target: str = "native",
    *,
    example_inputs: Any = None,
    name: str | None = None,
    input_shapes: Mapping[str, Sequence[int] | str] | None = None,
    params: File | Mapping[str, ArrayLike] | None = None,
    signature: str | None = None,
    outputs: Sequence[str] = (),
    state: Mapping[str, str] | None = None,
    precision: Literal["float32", "tf32", "float16", "bfloat16"] | None = None,
    optimize: Literal["speed", "ram", "flash"] = "speed",
    max_ram: int | str | None = None,
    max_flash: int | str | None = None,
    io: Literal["separate", "arena"] = "separate",
    threads: int = 1,
    tuning: File | None = None,
    tile: int = 0,
    accelerator: File | None = None,
    requantize: Literal["exact", "hardware"] = "exact",
) -> Model:
    """Compiles a .tflite, .onnx or .relay file, the bytes of one, or a PyTorch module with its `example_inputs`.

    The options are the command line's. A value of `input_shapes` is a shape, or text such as "1x3x224x224:int8".
    `params` is a file, or arrays by name. `state` maps the names of outputs to those of the inputs that they feed.
    """
    if not isinstance(model, str | os.PathLike | bytes | bytearray | memoryview):
        from convmill._torch import exported

        model = exported(model, example_inputs)
    shapes = {
        key: each if isinstance(each, str) else "x".join(map(str, each)) for key, each in (input_shapes or {}).items()
    }
    options = {
        "target": target,
        "name": name,
        "input-shape": [f"{key}={shape}" for key, shape in shapes.items()],
        "params": params,
        "signature": signature,
        "output": list(outputs),
        "state": [f"{output}={fed}" for output, fed in (state or {}).items()],
        "precision": precision,
        "optimize": optimize,
        "max-ram": max_ram,
        "max-flash": max_flash,
        "io": io,
        "threads": threads,
        "tuning": tuning,
        "tile": tile,
        "accelerator": accelerator,
        "requantize": requantize,
    }
    return Model(Source(model, options))


def load(file: File) -> Model:
    """Loads what `Model.save_built` wrote, with no C compiler. That runs its code, so the file must be trusted."""
    variants = [Variant(built) for built in read_built(file)]
    for variant in variants:
        variant.runner()
    return Model(None, variants)

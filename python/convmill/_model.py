"""Whole models."""

import json
import os
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from convmill import _core
from convmill._errors import Error, UsageError

File = str | os.PathLike[str]
Stage = Literal["graph", "loops", "scheduled", "source"]


class Model:
    """What `compile` gives. Its code is built when it is first called, and any number of threads may call it."""

    def __init__(self, compiled: _core.Model) -> None:
        self._compiled = compiled
        self._manifest = compiled.manifest()
        self._outputs = [(port["dtype"], port["shape"]) for port in self.manifest["outputs"]]
        self._counts = {
            k: port["rows_output"] for k, port in enumerate(self.manifest["outputs"]) if "rows_output" in port
        }

    @property
    def manifest(self) -> dict[str, Any]:
        """The content of NAME.json."""
        return dict(json.loads(self._manifest))

    @property
    def runs_on(self) -> str:
        """Such as "cortex-m4 code on QEMU's mps2-an386"."""
        return self._compiled.runs_on()

    def __call__(self, *inputs: ArrayLike) -> Any:
        """As `run`, but gives a model's only output on its own, and several as a tuple."""
        return _alone_or_tuple(self.run(*inputs))

    def run(self, *inputs: ArrayLike) -> list[NDArray[Any]]:
        """Runs the generated code, without the GIL.

        On this CPU it reads contiguous arrays of the model's own types where they lie, and writes straight to the
        results. Other floats are converted or quantised first. A bfloat16 output comes as float32, and one of
        varying length is cut to its valid rows. A model with state starts from a reset; see `stream`.
        """
        return self._run(inputs, _core.State())

    def stream(self) -> "Stream":
        """Starts a sequence of calls, each of which finds the state that the one before left."""
        return Stream(self)

    def _run(self, inputs: Sequence[ArrayLike], state: _core.State) -> list[NDArray[Any]]:
        arrays = [np.asarray(given) for given in inputs]
        arrays = [np.require(array, array.dtype.newbyteorder("="), ["C", "A"]) for array in arrays]
        outputs = [np.empty(shape, "int16" if dtype == "bfloat16" else dtype) for dtype, shape in self._outputs]
        self._compiled.run(
            [_core.Tensor(f"input {k}", array) for k, array in enumerate(arrays)],
            [_core.Tensor.writable("an output", array) for array in outputs],
            state,
        )
        for k, count in self._counts.items():
            outputs[k] = outputs[k][: outputs[count].item()]
        return [
            (array.astype(np.int32) << 16).view(np.float32) if dtype == "bfloat16" else array
            for k, (array, (dtype, _)) in enumerate(zip(outputs, self._outputs, strict=True))
            if k not in self._counts.values()
        ]

    def show(self, stage: Stage) -> str:
        """One stage of the compilation, as `convmill show` prints it."""
        if stage not in _core.Stage.__members__:
            raise UsageError(
                f"show: error: there is no stage {stage!r}; there are {', '.join(_core.Stage.__members__)}"
            )
        return self._compiled.show(_core.Stage[stage])

    def report(self) -> str:
        """The HTML page that `convmill compile --report` writes."""
        return self._compiled.report()

    def save(self, folder: File) -> list[Path]:
        """Writes the sources, the header and the manifest, as `convmill compile` does, and gives their paths."""
        return [Path(folder, name) for name in self._compiled.save(os.fsencode(folder))]

    def __repr__(self) -> str:
        manifest = self.manifest
        return f"<convmill.Model {manifest['name']} for {manifest['target']}>"


class Stream:
    """A model with a state of its own. It is called as the model is."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._state = _core.State()

    def __call__(self, *inputs: ArrayLike) -> Any:
        return _alone_or_tuple(self.run(*inputs))

    def run(self, *inputs: ArrayLike) -> list[NDArray[Any]]:
        return self._model._run(inputs, self._state)

    def reset(self) -> None:
        self._state = _core.State()


def _alone_or_tuple(outputs: list[NDArray[Any]]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def compile(
    model: File | bytes | bytearray | memoryview,
    target: str = "native",
    *,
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
    """Compiles a .tflite, .onnx or .relay file, or the bytes of one.

    The options are the command line's. A value of `input_shapes` is a shape, or text such as "1x3x224x224:int8".
    `params` is a file, or arrays by name. `state` maps the names of outputs to those of the inputs that they feed.
    """
    options = {
        "target": target,
        "name": name,
        "signature": signature,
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
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(model, bytes | bytearray | memoryview):
            model = _save_model(bytes(model), folder)
        options["params"] = _save_params(params, folder) if isinstance(params, Mapping) else params
        words = [word for flag, value in options.items() if value is not None for word in (f"--{flag}", value)]
        for key, shape in (input_shapes or {}).items():
            words += ["--input-shape", f"{key}={shape if isinstance(shape, str) else 'x'.join(map(str, shape))}"]
        words += [f"--output={output}" for output in outputs]
        words += [f"--state={output}={fed}" for output, fed in (state or {}).items()]
        encoded = [os.fsencode(word if isinstance(word, os.PathLike) else str(word)) for word in [*words, "--", model]]
        try:
            return Model(_core.Model(encoded))
        except Error as error:
            raise type(error)(str(error).replace(folder + os.sep, "")) from None


def _save_model(content: bytes, folder: str) -> Path:
    """TFLite has a mark, and ONNX starts with its field 1, the version."""
    file = Path(
        folder, "model." + ("tflite" if content[4:8] == b"TFL3" else "onnx" if content[:1] == b"\x08" else "relay")
    )
    file.write_bytes(content)
    return file


def _save_params(params: Mapping[str, ArrayLike], folder: str) -> Path:
    """np.savez would take a tensor named "file" for its own argument."""
    file = Path(folder, "params.npz")
    with zipfile.ZipFile(file, "w") as archive:
        for key, array in params.items():
            with archive.open(f"{key}.npy", "w") as member:
                np.save(member, array, allow_pickle=False)
    return file

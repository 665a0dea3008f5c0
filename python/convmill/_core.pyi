import enum
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convmill._dlpack import SupportsDLPack

version: str

def command_line(words: Sequence[bytes], /) -> int: ...
def c_compiler() -> str: ...
def describe_onnx(file: bytes, model: Blob, /) -> str: ...
def describe_tflite(file: bytes, model: Blob, /) -> str: ...
def emulate(architecture: int, /) -> None: ...

class Tensor:
    dtype: str
    shape: list[int]
    gpu: int | None
    def __init__(self, what: str, shared: object, /) -> None: ...
    @staticmethod
    def writable(what: str, shared: object, /) -> Tensor: ...
    @staticmethod
    def empty(dtype: str, shape: Sequence[int], gpu: int | None, /) -> Tensor: ...
    def moved(self) -> Tensor: ...
    def convert_to(self, result: Tensor, dtype: str, scale: float | None, zero_point: int, /) -> None: ...
    def shared(self) -> SupportsDLPack: ...

class Stage(enum.Enum):
    graph = 0
    loops = 1
    schedule = 2
    scheduled = 3
    threads = 4
    source = 5

class State: ...

class Blob:
    def __init__(self, content: bytes, /) -> None: ...
    @staticmethod
    def read(file: bytes, /) -> Blob: ...
    def digest(self) -> str: ...
    def __bytes__(self) -> bytes: ...

class Array:
    def aligned(self) -> Blob: ...

class Cache:
    def get(self, key: str, /) -> Blob | None: ...
    def put(self, key: str, content: Blob, /) -> None: ...
    def trim(self) -> None: ...

class Sources:
    def build(self) -> Blob: ...

class Runner:
    def __init__(
        self,
        code: Blob,
        weights: Sequence[Blob],
        inputs: Sequence[tuple[np.dtype[Any], Sequence[int], bool]],
        outputs: Sequence[tuple[np.dtype[Any], Sequence[int], bool]],
        failures: Sequence[tuple[int, str, str]],
        /,
    ) -> None: ...
    def suits_this_cpu(self) -> bool: ...
    def run(self, inputs: tuple[Any, ...], state: State | None, /) -> list[NDArray[Any]] | None: ...

class Request:
    def __init__(self, words: Sequence[bytes], opens_extents: bool, /) -> None: ...
    def inputs(self, model: Blob, /) -> str: ...

class Compiled:
    def __init__(self, request: Request, model: Blob, /) -> None: ...
    def external_files(self) -> list[bytes]: ...
    def description(self) -> str: ...
    def run(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], state: State, /) -> None: ...
    def run_on_gpu(self, tensors: Sequence[Tensor], state: State | None, stream: int, /) -> None: ...
    def runs_on(self) -> str: ...
    def library_sources(self) -> Sources: ...
    def weights(self) -> list[Array]: ...
    def show(self, stage: Stage, /) -> str: ...
    def report(self) -> str: ...
    def save(self, folder: bytes, /) -> list[str]: ...

class FilterOrder(enum.Enum):
    fcrs = 0
    rscf = 1

class Activation(enum.Enum):
    none = 0
    relu = 1
    relu6 = 2
    hard_swish = 3

class Settings:
    def __init__(
        self,
        order: FilterOrder,
        padding: Sequence[int],
        stride: Sequence[int],
        dilation: Sequence[int],
        groups: int,
        bias_dtype: str,
        activation: Activation,
        epilogue: str,
        /,
    ) -> None: ...

class Choice:
    target: str
    instruction: str
    reason: str

class Call:
    def __init__(
        self,
        input: Tensor,
        output: Tensor,
        bias: Tensor | None,
        residual: Tensor | None,
        beta: float,
        epilogue_argument: int,
        stream: int,
        /,
    ) -> None: ...

class Convolution:
    def __init__(
        self,
        input_shape: Sequence[int],
        filter: Tensor,
        out_dtype: str,
        out_shape: Sequence[int],
        settings: Settings,
        /,
    ) -> None: ...
    def pack(self, stream: int, /) -> Choice: ...
    def run(self, call: Call, /) -> None: ...

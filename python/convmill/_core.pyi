import enum
from collections.abc import Sequence

from convmill._dlpack import SupportsDLPack

version: str

def command_line(words: Sequence[bytes], /) -> int: ...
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
    def shared(self) -> SupportsDLPack: ...

class Stage(enum.Enum):
    graph = 0
    loops = 1
    scheduled = 2
    source = 3

class State:
    def __init__(self) -> None: ...

class Model:
    def __init__(self, words: Sequence[bytes], /) -> None: ...
    def run(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], state: State, /) -> None: ...
    def runs_on(self) -> str: ...
    def manifest(self) -> str: ...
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

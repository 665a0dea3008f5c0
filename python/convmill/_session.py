"""What stands in for ONNX Runtime's InferenceSession, and for the names that programs use beside it."""

import enum
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from convmill import _core
from convmill._errors import UsageError
from convmill._model import Model
from convmill._source import File, Source

PROVIDER = "CPUExecutionProvider"
# By their numbers in ONNX.
ELEMENT_TYPES = (
    "undefined float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64 complex64 complex128 "
    "bfloat16"
)


class GraphOptimizationLevel(enum.Enum):
    """convmill always optimises."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.Enum):
    """Layers always run one after another."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """Only `intra_op_num_threads` has an effect; 0 gives a thread to each core. Any other attribute may be set."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    _entries: dict[str, str] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]


class RunOptions:
    """Any attribute may be set, to no effect."""


@dataclass(frozen=True)
class NodeArg:
    """An input or output. An open extent is its name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """convmill logs nothing."""


def usable_cores() -> int:
    """Two threads of one core share its multipliers, so they count as one."""
    files = (Path(f"/sys/devices/system/cpu/cpu{k}/topology/thread_siblings") for k in os.sched_getaffinity(0))
    return min(len({file.read_text() if file.exists() else file for file in files}), 256)


class InferenceSession:
    """Runs an ONNX model on this CPU, whichever providers are asked for. Each new shape is compiled when it comes."""

    def __init__(
        self,
        path_or_bytes: File | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **_: Any,
    ) -> None:
        self._options = sess_options or SessionOptions()
        threads = self._options.intra_op_num_threads
        source = Source(path_or_bytes, {"threads": threads if threads > 0 else usable_cores()})
        self._described = json.loads(_core.describe_onnx(source.given, source.content))
        self._dtypes = {each["name"]: each["dtype"] for each in source.inputs}
        self._positions = {port["name"]: k for k, port in enumerate(self._described["outputs"])}
        self._model = Model(source)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """The outputs of these names, or all of them."""
        if input_feed.keys() != self._dtypes.keys():
            if missing := [name for name in self._dtypes if name not in input_feed]:
                raise UsageError(f"Required inputs ({missing}) are missing from input feed ({list(input_feed)}).")
            raise UsageError(f"Invalid input name: {next(name for name in input_feed if name not in self._dtypes)}")
        for name in output_names or ():
            if name not in self._positions:
                raise UsageError(f"Invalid output name: {name}")
        given = [(input_feed[name], dtype) for name, dtype in self._dtypes.items()]
        outputs = self._model.run(*[np.array(x, dtype) if isinstance(x, list) else x for x, dtype in given])
        return [outputs[self._positions[name]] for name in output_names] if output_names else outputs

    def get_inputs(self) -> list[NodeArg]:
        return self._ports("inputs")

    def get_outputs(self) -> list[NodeArg]:
        return self._ports("outputs")

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Initializers are compiled in."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._described["meta"])

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(self, providers: object = None, provider_options: object = None) -> None:
        """There is only the CPU."""

    def get_session_options(self) -> SessionOptions:
        return self._options

    def _ports(self, kind: str) -> list[NodeArg]:
        names = dict(enumerate(ELEMENT_TYPES.split()))
        return [
            NodeArg(port["name"], f"tensor({names.get(port['type'], port['type'])})", list(port["shape"]))
            for port in self._described[kind]
        ]

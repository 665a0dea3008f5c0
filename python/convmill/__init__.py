"""An ahead-of-time compiler for convolutions and CNNs."""

from convmill import _core, gpu
from convmill._conv2d import Choice, Conv2dOptions, Conv2dPlan, conv2d
from convmill._errors import DeviceError, Error, ModelError, ToolError, UsageError
from convmill._interpreter import Interpreter
from convmill._model import Model, Stream, compile, load
from convmill._session import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)

__version__ = _core.version
__all__ = [
    "Choice",
    "Conv2dOptions",
    "Conv2dPlan",
    "DeviceError",
    "Error",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "Interpreter",
    "Model",
    "ModelError",
    "RunOptions",
    "SessionOptions",
    "Stream",
    "ToolError",
    "UsageError",
    "compile",
    "conv2d",
    "get_available_providers",
    "get_device",
    "gpu",
    "load",
    "set_default_logger_severity",
]

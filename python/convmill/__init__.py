"""An ahead-of-time compiler for convolutions and CNNs."""

from convmill import _core, gpu
from convmill._conv2d import Choice, Conv2dOptions, Conv2dPlan, conv2d
from convmill._errors import DeviceError, Error, ModelError, ToolError, UsageError
from convmill._model import Model, compile

__version__ = _core.version
__all__ = [
    "Choice",
    "Conv2dOptions",
    "Conv2dPlan",
    "DeviceError",
    "Error",
    "Model",
    "ModelError",
    "ToolError",
    "UsageError",
    "compile",
    "conv2d",
    "gpu",
]

"""Tensors of any library, through DLPack."""

import sys
from typing import Any, Protocol

from convmill import _core

CUDA = 2
LEGACY_STREAM = 1


class SupportsDLPack(Protocol):
    def __dlpack_device__(self, /) -> tuple[int, int]: ...


def borrow(what: str, tensor: SupportsDLPack, stream: int = 0, *, writable: bool = False) -> _core.Tensor:
    """Shares a tensor's memory. On a GPU, its library makes `stream` wait for the work that fills it."""
    shared: Any = tensor
    if tensor.__dlpack_device__()[0] == CUDA:
        shared = shared.__dlpack__(stream=stream or LEGACY_STREAM)
    return _core.Tensor.writable(what, shared) if writable else _core.Tensor(what, shared)


def lend(tensor: _core.Tensor, like: object) -> Any:
    """The tensor as one of the library that `like` comes from, if that has `from_dlpack`."""
    library = sys.modules.get(type(like).__module__.partition(".")[0])
    return getattr(library, "from_dlpack", lambda shared: shared)(tensor.shared())

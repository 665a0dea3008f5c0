"""Tensors of any library, through DLPack."""

import sys
from collections.abc import Sequence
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


def is_on_gpu(tensor: Any) -> bool:
    return hasattr(tensor, "__dlpack_device__") and bool(tensor.__dlpack_device__()[0] == CUDA)


def library_of(tensor: object) -> Any:
    return sys.modules.get(type(tensor).__module__.partition(".")[0])


def current_stream(tensor: Any) -> int:
    """Where the tensor's library is queuing its work, if it is PyTorch or CuPy."""
    library = library_of(tensor)
    if library is not None and library.__name__ == "torch":
        return int(library.cuda.current_stream(tensor.device).cuda_stream)
    return int(library.cuda.get_current_stream().ptr) if library is not None and library.__name__ == "cupy" else 0


def empty_like(like: Any, dtype: str, shape: Sequence[int]) -> Any:
    """A new tensor of the same library on the same GPU. PyTorch's own allocator need not wait for the GPU."""
    if hasattr(like, "new_empty"):
        return like.new_empty(shape, dtype=getattr(library_of(like), dtype))
    return lend(_core.Tensor.empty(dtype, shape, like.__dlpack_device__()[1]), like)


def lend(tensor: _core.Tensor, like: object) -> Any:
    """The tensor as one of the library that `like` comes from, if that has `from_dlpack`."""
    return getattr(library_of(like), "from_dlpack", lambda shared: shared)(tensor.shared())

"""For programs that have no other use for CUDA, or no GPU."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from convmill import _core
from convmill._dlpack import SupportsDLPack, borrow

__all__ = ["emulate", "to_cuda", "to_numpy"]


def emulate(architecture: int) -> None:
    """From now on the GPU is the CUDA emulator, of compute capability 75, 80, 90 or 100."""
    _core.emulate(architecture)


def to_cuda(tensor: SupportsDLPack) -> SupportsDLPack:
    """A tensor on the first GPU, unless it is on one already."""
    given = borrow("to_cuda", tensor)
    return tensor if given.gpu is not None else given.moved().shared()


def to_numpy(tensor: SupportsDLPack) -> NDArray[Any]:
    """A tensor as an array. From a GPU it is copied, after all the work there."""
    given = borrow("to_numpy", tensor)
    return np.from_dlpack(tensor if given.gpu is None else given.moved().shared())  # type: ignore[arg-type]

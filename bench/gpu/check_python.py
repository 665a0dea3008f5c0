"""Checks the package's conv2d as a user of PyTorch calls it. With --emulated, NumPy and the emulator stand in."""

import importlib
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

PACKAGES = Path(__file__).resolve().with_name("python")


def check_results(convmill: Any, put: Callable[[Any], Any], fetch: Callable[[Any], Any]) -> None:
    """Small whole numbers make every sum exact."""
    random = np.random.default_rng(0)
    shapes = (2, 9, 13, 64), (72, 64, 3, 3), (72,), (2, 9, 13, 72)
    image, weights, bias, residual = (random.integers(-2, 3, shape).astype(np.float16) for shape in shapes)
    padded = np.pad(image.astype(float), [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))  # type: ignore[call-overload, unused-ignore]
    expected = np.maximum(np.einsum("nyxcrs,fcrs->nyxf", windows, weights) + bias + residual, 0)
    options, extras = {"padding": 1, "activation": "relu"}, {"bias": put(bias), "residual": put(residual)}
    plan = convmill.Conv2dPlan(image.shape, put(weights), bias_dtype="float16", **options)
    for got in (plan(put(image), **extras), convmill.conv2d(put(image), put(weights), **extras, **options)):
        np.testing.assert_array_equal(fetch(got), expected)


def check_with_torch(convmill: Any, torch: Any) -> str:
    """Tensors over 1 GiB, in a stream that does not wait for the default one; then the host's time for a call."""
    image = torch.randint(-2, 3, (3, 2048, 2048, 48), dtype=torch.float16, device="cuda")
    identity = torch.eye(48, dtype=torch.float16, device="cuda").reshape(48, 48, 1, 1)
    stream = torch.cuda.Stream()
    got = convmill.conv2d(image, identity, stream=stream.cuda_stream)
    stream.synchronize()
    if not torch.equal(got, image):
        raise AssertionError("the identity changed a tensor of over 1 GiB")
    small, out = image[:1, :8, :8].contiguous(), got[:1, :8, :8].contiguous()
    plan = convmill.Conv2dPlan(small.shape, identity)
    start, calls = time.perf_counter(), 1000
    for _ in range(calls):
        plan(small, out=out)
    torch.cuda.synchronize()
    return f"a small plan takes {1e6 * (time.perf_counter() - start) / calls:.1f} microseconds a call"


def main() -> str:
    torch = None if "--emulated" in sys.argv else importlib.import_module("torch")  # First, so that its NVRTC is used.
    sys.path.append(str(PACKAGES))
    try:
        convmill = importlib.import_module("convmill")
    except ImportError as failure:
        return f"not run: the bundle has no package for Python {sys.version.split()[0]}, so install one ({failure})"
    if torch is None:
        convmill.gpu.emulate(90)
        check_results(convmill, convmill.gpu.to_cuda, convmill.gpu.to_numpy)
        return "ok"
    check_results(convmill, lambda array: torch.from_numpy(array).cuda(), lambda tensor: tensor.cpu().numpy())
    return f"ok: {check_with_torch(convmill, torch)}"


if __name__ == "__main__":
    print(main())

import numpy as np
import pytest

import convmill
from convmill import gpu

RANDOM = np.random.default_rng(0)


def noise(dtype, *shape):
    """Small whole numbers, which every type holds and sums exactly."""
    return RANDOM.integers(-3, 4, shape).astype(dtype)


def reference(image, filter, padding=(0, 0, 0, 0), stride=(1, 1), dilation=(1, 1), groups=1):
    padded = np.pad(image.astype(float), [(0, 0), padding[:2], padding[2:], (0, 0)])
    spans = [(filter.shape[2 + k] - 1) * dilation[k] + 1 for k in (0, 1)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, axis=(1, 2))[
        :, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]
    ]
    parts = zip(np.split(windows, groups, axis=3), np.split(filter, groups), strict=True)
    return np.concatenate([np.einsum("nyxcrs,fcrs->nyxf", *part) for part in parts], axis=3)


@pytest.fixture(params=["cpu", "cuda"])
def put(request):
    """Puts an array on the device."""
    if request.param == "cpu":
        return np.copy
    request.getfixturevalue("emulator")
    return gpu.to_cuda


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_equals_numpy(put, dtype):
    image, filter = noise(dtype, 2, 7, 9, 32), noise(dtype, 24, 16, 3, 2)
    bias = noise("int32" if dtype == "int8" else dtype, 24)
    options = {"padding": (1, 0, 2, 1), "stride": (2, 1), "dilation": (1, 2), "groups": 2}
    got = gpu.to_numpy(convmill.conv2d(put(image), put(filter), bias=put(bias), activation="relu", **options))
    assert got.dtype == bias.dtype
    np.testing.assert_array_equal(got, np.maximum(reference(image, filter, **options) + bias, 0))


def test_a_plan_keeps_its_filter_and_adds_in_place(put):
    image, filter, residual = noise("float16", 1, 6, 6, 16), noise("float16", 8, 16, 1, 3), noise("float32", 1, 6, 6, 8)
    given = put(filter.transpose(2, 3, 1, 0).copy())
    plan = convmill.Conv2dPlan(image.shape, given, filter_order="rscf", padding=(0, 1), out_dtype="float32")
    if put is np.copy:
        given[:] = 0
    else:
        assert plan.choice[:2] == ("cuda-sm90a", "wgmma.mma_async")
    out = put(residual)
    assert plan(put(image), residual=out, beta=0.5, out=out) is out
    expected = reference(image, filter, (0, 0, 1, 1))
    np.testing.assert_array_equal(gpu.to_numpy(out), expected + residual / 2)
    np.testing.assert_array_equal(gpu.to_numpy(plan(put(image))), expected)


def test_the_result_is_of_the_inputs_library():
    image, filter = noise("float32", 1, 4, 4, 3), noise("float32", 5, 3, 3, 3)
    result = convmill.conv2d(image, filter)
    assert isinstance(result, np.ndarray)
    assert result.flags.writeable
    torch = pytest.importorskip("torch")
    result = convmill.conv2d(torch.from_numpy(image).bfloat16(), torch.from_numpy(filter).bfloat16())
    assert result.dtype == torch.bfloat16
    np.testing.assert_array_equal(result.float().numpy(), reference(image, filter))


IMAGE, FILTER = np.zeros((1, 4, 4, 8), np.float32), np.zeros((8, 8, 1, 1), np.float32)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input": IMAGE[0]}, "4 axes"),
        ({"input": IMAGE[..., ::2]}, "not dense"),
        ({"input": IMAGE[..., :4].copy()}, "4 channels"),
        ({"input": IMAGE.astype(np.float16)}, "the input is float16"),
        ({"filter": FILTER.astype(np.float64)}, "no convolution in float64"),
        ({"filter": np.zeros((8, 8, 5, 5), np.float32)}, "conv2d"),
        ({"bias": np.zeros(7, np.float32)}, r"bias is float32\(7\), and should be float32\(8\)"),
        ({"residual": IMAGE[:, :2]}, "residual is"),
        ({"out": IMAGE}, "overlaps the input"),
        ({"stride": 0}, "stride"),
        ({"padding": (1, 2, 3)}, "3 numbers"),
        ({"activation": "gelu"}, "none of"),
        ({"epilogue": "..."}, "lie on the CPU"),
    ],
)
def test_refuses(change, message):
    with pytest.raises(convmill.UsageError, match=message):
        convmill.conv2d(**{"input": IMAGE, "filter": FILTER} | change)


def test_refuses_tensors_on_two_devices(emulator):
    with pytest.raises(convmill.UsageError, match="different devices"):
        convmill.conv2d(IMAGE, gpu.to_cuda(FILTER))

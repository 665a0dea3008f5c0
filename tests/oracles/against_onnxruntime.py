"""Compares the rarer ONNX operators, and those of com.microsoft, with ONNX Runtime."""

import itertools

import numpy as np
from onnx_cases import case, compare, floats, given, rng


def add_floats():
    x = given(2 * floats(2, 4, 5, 7))
    for approximate in ("none", "tanh"):
        case("Gelu", [x], approximate=approximate)
    case("Mish", [x])
    case("LayerNormalization", [x, floats(7), floats(7)], epsilon=0.01)
    case("LayerNormalization", [x, floats(4, 5, 7)], axis=1)
    case("InstanceNormalization", [x, floats(4), floats(4)], epsilon=0.01)
    case("InstanceNormalization", [given(floats(2, 3, 9)), floats(3), floats(3)])
    case("ConvTranspose", [x, floats(4, 3, 4, 3), floats(6)], group=2, strides=[2, 3], pads=[1, 0, 2, 1])
    x = given(floats(1, 2, 5, 8))
    sizes = (["", np.float32([1, 1, 2, 1.7])], ["", np.float32([1, 1, 0.7, 0.5])], ["", "", np.int64([1, 2, 1, 11])])
    places = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
    for size, place in itertools.product(sizes, places):
        case("Resize", [x, *size], mode="linear", coordinate_transformation_mode=place)
        case("Resize", [x, *size], mode="cubic", coordinate_transformation_mode=place, exclude_outside=len(place) % 2)
        for rounding in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"):
            case("Resize", [x, *size], nearest_mode=rounding, coordinate_transformation_mode=place)


def add_layers():
    """What PyTorch's other layers and functions become."""
    x, y = given(2 * floats(2, 4, 5, 7)), given(floats(4, 1, 7))
    for kind in ("Abs", "Neg", "Floor", "Ceil", "Round", "Reciprocal", "Selu", "Softplus", "Softsign"):
        case(kind, [x])
    for kind in ("Sin", "Cos", "Atan"):
        case(kind, [x])
    case("Elu", [x], alpha=0.7)
    case("Mean", [x, x, y])
    case("LogSoftmax", [x], axis=1)
    case("ArgMin", [x], axis=2)
    case("LRN", [x], size=3, alpha=0.4, bias=2.0)
    case("GatherND", [x, np.int64([[[1, 2, -1]], [[0, 3, 4]]])])
    case("Tile", [x, np.int64([1, 2, 1, 3])])
    case("Gather", [x, given(np.int64([[4, -5], [-1, 2]]))], axis=2)
    for order in (1, 2):
        case("LpNormalization", [x], axis=1, p=order)
    for kind in ("ReduceMin", "ReduceL1", "ReduceL2"):
        case(kind, [x, np.int64([1, 3])], keepdims=0)
    for shape in ((4, 7, 3), (2, 1, 7, 6), (7,)):
        case("MatMul", [x, given(floats(*shape))])
    case("MatMul", [floats(3, 5), x])
    truths = [case(kind, [x, y]) for kind in ("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal")]
    for kind in ("And", "Or", "Xor"):
        case(kind, [truths[0], case("Not", [given(floats(7) > 0)])])
    case("Where", [truths[2], x, np.float32(0.5)])
    for zero in (0, 131):
        data, weights = (
            rng.integers(256, size=(1, 4, 5, 7), dtype=np.uint8),
            rng.integers(256, size=(6, 2, 3, 2), dtype=np.uint8),
        )
        zeros = [given(np.array(zero, np.uint8)), np.uint8(120)]
        case("ConvInteger", [given(data), weights, *zeros], group=2, pads=[1, 0, 2, 1], dilations=[2, 1])
        case("MatMulInteger", [given(data), rng.integers(256, size=(7, 3), dtype=np.uint8), *zeros])


def add_limits_and_spectra():
    x = given(5 * floats(3, 4, 9))
    odd = given(np.float32([0, -1, 1e38, np.inf, -np.inf, np.nan]))
    case("Celu", [x], alpha=0.7)
    case("IsNaN", [case("Sqrt", [x], outputs=0)])
    for flags in ({}, {"detect_positive": 0}, {"detect_negative": 0}):
        case("IsInf", [odd], **flags)
    case("ReduceSumSquare", [x, np.int64([-1])])
    case("ReduceLogSumExp", [given(90 + 20 * floats(3, 4, 9)), np.int64([0, 2])], keepdims=0)
    for length in ("", np.int64(17)):
        case("DFT", [given(floats(2, 9, 2)), length], inverse=1, onesided=1)
    case("Col2Im", [given(floats(2, 16, 5)), np.int64([24]), np.int64([8])], strides=[4])
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 2, 1]}
    case("Col2Im", [given(floats(2, 18, 20)), np.int64([7, 6]), np.int64([3, 2])], **window)
    case("Col2Im", [given(floats(1, 8, 18)), np.int64([3, 3, 4]), np.int64([2, 1, 2])])


def add_regions():
    image = given(floats(2, 4, 7, 9))
    for size, aligned in itertools.product(([2, 1, 3, 5], [2, 1, 2, 3, 4]), (0, 1)):
        case("AffineGrid", [given(floats(2, len(size) - 2, len(size) - 1)), np.int64(size)], align_corners=aligned)
    boxes = np.float32([[1.3, 2, 11, 9.1], [-7, -5.2, 25, 21], [4, 4, 4.5, 4], [0, 0, 18, 14]])
    for ratio, mode in ((1, "half_pixel"), (2, "half_pixel"), (3, "output_half_pixel")):
        bins = {"output_height": 3, "output_width": 2, "sampling_ratio": ratio, "coordinate_transformation_mode": mode}
        case("RoiAlign", [image, given(boxes), given(np.int64([1, 0, 1, 0]))], spatial_scale=0.5, **bins)
    case("DeformConv", [image, floats(3, 4, 3, 3), given(2 * floats(2, 18, 5, 7))])
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 2, 1], "group": 2, "offset_group": 4}
    operands = [floats(6, 2, 3, 2), given(floats(2, 48, 4, 8)), floats(6), given(floats(2, 24, 4, 8))]
    case("DeformConv", [image, *operands], **window)


def add_dynamically_quantized():
    volume = given(rng.integers(256, size=(1, 2, 4, 5, 3), dtype=np.uint8))
    weights, zeros = (
        rng.integers(256, size=(3, 2, 2, 3, 2), dtype=np.uint8),
        [given(np.array(99, np.uint8)), np.uint8(9)],
    )
    case("ConvInteger", [volume, weights, *zeros], pads=[1, 0, 1, 1, 2, 0], strides=[2, 1, 1])
    # ONNX Runtime rounds the input and the state to bytes, so these are whole steps, and there is no second step.
    x, state = given(np.float32([[[0, 255, 17]]]) / 256), np.float32([[[255, 0]], [[0, 255]]]) / 256
    for shape in ((2,), (2, 8)):
        stored = [rng.integers(256, size=(2, rows, 8), dtype=np.uint8) for rows in (3, 2)]
        scaling = [np.float32(rng.uniform(0.005, 0.01, shape)), np.full(shape, 120, np.uint8)]
        operands = [x, *stored, floats(2, 16), "", state, "", "", *scaling, scaling[0] / 2, scaling[1] + 9]
        case("DynamicQuantizeLSTM", operands, "com.microsoft", outputs=3, hidden_size=2, direction="bidirectional")


def add_quantized(dtype):
    low = np.iinfo(dtype).min

    def noise(*shape):
        return rng.integers(low, low + 256, shape, dtype)

    def scaled(scale, zero):
        return [np.float32(scale), dtype(low + zero)]

    def microsoft(kind, operands, **attributes):
        case(kind, operands, "com.microsoft", **attributes)

    a, b = [given(noise(1, 6, 5, 7)), *scaled(0.05, 120)], [given(noise(1, 6, 5, 7)), *scaled(0.03, 140)]
    result = scaled(0.07, 131)
    microsoft("QLinearAdd", a + b + result)
    microsoft("QLinearAdd", [*a, noise(6, 1, 1), *scaled(0.02, 100), *result])
    microsoft("QLinearMul", a + b + scaled(0.2, 125))
    microsoft("QLinearConcat", result + a + b, axis=1)
    microsoft("QLinearSigmoid", a + scaled(1 / 256, 0))
    microsoft("QLinearLeakyRelu", a + result, alpha=0.1)
    for axis in (-1, 1):
        microsoft("QLinearSoftmax", a + scaled(1 / 256, 0), axis=axis, opset=13)
    microsoft("QLinearSoftmax", a + scaled(1 / 256, 0), axis=2, opset=11)
    for last in (0, 1):
        microsoft("QLinearGlobalAveragePool", a + scaled(0.01, 128), channels_last=last)
        for counts in (0, 1):
            window = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 1, 1, 0], "count_include_pad": counts}
            microsoft("QLinearAveragePool", a + result, channels_last=last, **window)
    rows, bias = [given(noise(3, 16)), *scaled(0.05, 120)], rng.integers(-999, 999, 5, np.int32)
    weights, scales = rng.integers(-60, 60, (16, 5), np.int8), np.float32(rng.uniform(0.002, 0.005, 5))
    microsoft("QGemm", [*rows, weights, scales, np.zeros(5, np.int8), bias, *result])
    microsoft("QGemm", [*rows, weights.T, scales[0], np.int8(0), bias, *result], transB=1)
    microsoft("QuantizeLinear", [given(3 * floats(4, 9)), *result])
    microsoft("DequantizeLinear", a)


add_floats()
add_layers()
add_limits_and_spectra()
add_regions()
add_dynamically_quantized()
add_quantized(np.uint8)
add_quantized(np.int8)
compare(opset=20)

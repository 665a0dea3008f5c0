"""Compares ONNX's recurrent, 3-D and sampling operators, and its newer quantised types, with ONNX Runtime."""

import itertools

import ml_dtypes
import numpy as np
from onnx_cases import case, compare, floats, given, rng


def add_recurrent():
    x, lengths = given(floats(5, 3, 2)), given(np.int32([5, 2, 4]))

    def operands(gates, ways, own_lengths=""):
        return [x, floats(ways, 4 * gates, 2), floats(ways, 4 * gates, 4) / 2, floats(ways, 8 * gates), own_lengths]

    both = {"hidden_size": 4, "direction": "bidirectional"}
    case("LSTM", [*operands(4, 2, lengths), floats(2, 3, 4), floats(2, 3, 4), floats(2, 12)], outputs=3, **both)
    case("LSTM", operands(4, 1), outputs=3, hidden_size=4, direction="reverse", input_forget=1, clip=0.8)
    functions = {"activation_alpha": [0.3, 0.1], "activation_beta": [0.4]}
    case("LSTM", operands(4, 1), hidden_size=4, activations=["HardSigmoid", "LeakyRelu", "Softsign"], **functions)
    for before in (0, 1):
        case("GRU", [*operands(3, 2, lengths), floats(2, 3, 4)], outputs=2, linear_before_reset=before, **both)
    case("RNN", operands(1, 2), outputs=2, activations=["Relu", "Tanh"], **both)


def add_volumes():
    x = given(floats(2, 4, 5, 6, 7))
    window = {"strides": [2, 1, 2], "pads": [1, 0, 1, 2, 1, 0]}
    for group, dilations in itertools.product((1, 2, 4), ([1, 1, 1], [2, 1, 2])):
        case("Conv", [x, floats(4, 4 // group, 3, 2, 3), floats(4)], group=group, dilations=dilations, **window)
    for group, strides in ((1, [3, 2, 1]), (2, [2, 1, 2])):
        more = {"group": group, "strides": strides, "pads": [1, 0, 1, 0, 1, 0], "output_padding": [1, 0, 0]}
        case("ConvTranspose", [x, floats(4, 2, 2, 3, 3), floats(2 * group)], dilations=[group, 1, 1], **more)
    for ceil in (0, 1):
        pool = {"kernel_shape": [3, 2, 2], "ceil_mode": ceil, **window}
        case("MaxPool", [x], outputs=2, storage_order=ceil, **pool)
        case("AveragePool", [x], count_include_pad=1 - ceil, **pool)
    case("GlobalAveragePool", [x])
    for mode in ("nearest", "linear"):
        case("Resize", [x, "", "", np.int64([2, 4, 8, 4, 9])], mode=mode)

    scaling = [np.float32(0.02), np.uint8(120)]
    stored = given(rng.integers(0, 256, (1, 4, 5, 6, 7), np.uint8))
    weights = [rng.integers(-60, 60, (3, 4, 3, 2, 3), np.int8), np.float32([1, 2, 3]) / 900, np.zeros(3, np.int8)]
    case("QLinearConv", [stored, *scaling, *weights, *scaling, np.int32([5, -900, 70])], **window)
    real, filters = (case("DequantizeLinear", each, outputs=0, axis=0) for each in ([stored, *scaling], weights))
    pool = {"kernel_shape": [3, 2, 2], **window}
    for kind, more, attributes in (("Conv", [filters], window), ("MaxPool", [], pool), ("AveragePool", [], pool)):
        case("QuantizeLinear", [case(kind, [real, *more], outputs=0, **attributes), *scaling])


def add_sampling():
    image, grid = given(floats(2, 3, 5, 6)), given(floats(2, 4, 3, 2))
    for mode, border, aligned in itertools.product(("linear", "nearest", "cubic"), ("zeros", "reflection"), (0, 1)):
        case("GridSample", [image, grid], mode=mode, padding_mode=border, align_corners=aligned)
    case("GridSample", [given(floats(1, 2, 3, 4, 5)), given(floats(1, 2, 2, 3, 3))], padding_mode="border")
    large, pixels = given(floats(1, 2, 17, 23)), given(rng.integers(0, 256, (1, 3, 17, 23), np.uint8))
    for data, (mode, antialias) in itertools.product((large, pixels), (("linear", 0), ("linear", 1))):
        case("Resize", [data, "", "", np.int64([5, 30])], axes=[2, 3], mode=mode, antialias=antialias)
    fitted = {"axes": [2, 3], "keep_aspect_ratio_policy": "not_larger"}
    case("Resize", [large, "", "", np.int64([9, 9])], mode="cubic", antialias=1, exclude_outside=1, **fitted)


def add_types_and_fusions():
    x = given(floats(1, 4, 6, 6))
    for zero in (np.array(3, ml_dtypes.uint4), np.array(-2, ml_dtypes.int4), np.uint16(30000)):
        scaling = [np.float32(1e-4 if zero.dtype == np.uint16 else 0.25), zero]
        case("DequantizeLinear", [case("QuantizeLinear", [x, *scaling], outputs=0), *scaling])
    nibbles = rng.integers(-8, 8, (3, 4, 3, 3)).astype(ml_dtypes.int4)
    for scales, axis, block in ((floats(3), 0, 0), (floats(3, 2, 3, 3), 1, 2)):
        case("Conv", [x, case("DequantizeLinear", [nibbles, np.abs(scales)], outputs=0, axis=axis, block_size=block)])
    fused = {"activation": "Clip", "activation_params": [-1.0, 2.0]}
    case("FusedConv", [x, floats(4, 4, 1, 1), floats(4), x], "com.microsoft", **fused)
    case("FusedMatMul", [x, floats(4, 5, 6)], "com.microsoft", transA=1, transB=1, alpha=0.5)
    case("QuickGelu", [x], "com.microsoft")
    case("FastGelu", [x, floats(6)], "com.microsoft")
    case("STFT", [given(floats(1, 900, 1)), np.int64(160), floats(400)])


add_recurrent()
add_volumes()
add_sampling()
add_types_and_fusions()
compare(opset=21)

"""Compares the rarer TFLite operators with LiteRT's reference kernels, bit for bit."""

import common
import numpy as np
from litert_cases import Model, noise, rng, schema


def add_curves(m):
    for scale in (2**-12, 2**-11, 2**-13, 1.7e-5, 3.3e-4, 1e-3, 0.02):
        x = m.input(np.arange(-32768, 32768).astype(np.int16), scale)
        for kind in ("LOGISTIC", "TANH"):
            m.case(scale, kind, [x], (np.int16, (), 2**-15))
        if scale < 0.002:
            for share in (1, 0.3):
                m.case((scale, share), "EXP", [x], (np.int16, (), share * np.exp(scale * 32767) / 32767))


def every(dtype):
    return np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)


def add_functions(m, dtype, scale, zero):
    x = m.input(every(dtype), scale, zero)
    result = (dtype, (), scale * 0.7, zero // 2)
    for approximate in (False, True):
        m.case((dtype, approximate), "GELU", [x], result, "GeluOptions", approximate=approximate)
    if dtype != np.uint8:
        m.case(dtype, "LOG", [x], result)
        m.case(dtype, "SQRT", [m.input(np.maximum(every(dtype), zero).astype(dtype), scale, zero)], result)
    if dtype != np.int16:
        rows = m.input(noise(dtype, 40, 12), scale, zero)
        m.case((dtype, "to int16"), "SOFTMAX", [rows], (np.int16, (), 2**-16, -32768), "SoftmaxOptions", beta=1.0)
    slopes = noise(np.uint8 if dtype == np.uint8 else np.int8, 8)
    m.case(dtype, "PRELU", [m.input(noise(dtype, 30, 8), scale, zero), m.constant(slopes, 0.004, 3)], result)


def add_quotients(m, dtype, zero):
    """Every pair of 8-bit values, but for a divisor of zero, which LiteRT refuses."""
    a = every(dtype) if dtype != np.int16 else np.append(noise(dtype, 200), np.arange(-20, 20, dtype=dtype))
    b = a[a != zero]
    x, y = a.astype(np.int64)[:, None] - zero, b.astype(np.int64) - zero
    shift = 31 - np.frexp(np.where(x < 0, -1 - x, x))[1] + np.frexp(y)[1] - 1
    flipped = 31 - np.frexp(np.where(x > 0, x - 1, -x))[1] + np.frexp(y)[1] - 1
    for scales in ((0.05, 0.03, 0.07), (0.5, 0.25, 0.125), (0.02, 0.01, 0.0031), (0.1, 3.0, 0.09)):
        sa, sb, sy = np.float32(scales)
        # docs/numerics.md says what LiteRT does with a quotient that is too small for its last shift.
        vanishes = np.where(y < 0, flipped, shift) - np.frexp(sa / (np.float64(sb) * sy))[1] > 31
        inputs = [m.input(a[:, None], sa, zero), m.input(b, sb, zero)]
        m.case((dtype, scales), "DIV", inputs, (dtype, (), sy, zero), "DivOptions", truth=(vanishes, dtype(zero)))


def add_normalizations(m, dtype, zero):
    limits = np.iinfo(dtype)
    for rows, length, reach in (
        (300, 1, 255),
        (300, 3, 1),
        (2000, 4, 9),
        (2000, 9, 255),
        (50, 700, 255),
        (3, 32000, 400),
    ):
        values = np.clip(rng.integers(-reach, reach + 1, (rows, length)) + zero, limits.min, limits.max)
        x, result = m.input(values.astype(dtype), 0.05, zero), (dtype, (), 2**-7, limits.min + 128)
        m.case((dtype, zero, length), "L2_NORMALIZATION", [x], result, "L2NormOptions")


def add_casts(m):
    for dtype in (np.int8, np.uint8, np.int16, np.int32, np.int64):
        values = rng.uniform(max(np.iinfo(dtype).min, -1e9), min(np.iinfo(dtype).max, 1e9), 99)
        m.case(dtype, "CAST", [m.input(values.astype(np.float32), None)], (dtype,))


def add_others(m, dtype):
    name, scale = np.dtype(dtype).name, 0.001 if dtype == np.int16 else 0.05
    zero, other_zero = {np.int16: (0, 0), np.int8: (-7, 11), np.uint8: (121, 139)}[dtype]
    same, other = (dtype, (), scale, zero), (dtype, (), scale * 1.7, other_zero)
    x, y = (m.input(noise(dtype, 1, 4, 6, 8), scale, zero) for _ in range(2))
    row = m.input(noise(dtype, 8), scale * 0.6, other_zero)
    m.case(name, "SUB", [x, row], other, "SubOptions", potScaleInt16=False)
    m.case(name, "ADD", [x, row], other, "AddOptions", potScaleInt16=False)
    m.case(name, "MUL", [x, row], (dtype, (), scale * 9, other_zero), "MulOptions")
    for kind in ("MAXIMUM", "MINIMUM"):
        m.case(name, kind, [x, y], same)
    m.case(name, "RELU", [x], other)
    m.case(name, "RELU6", [x], same)
    m.case(name, "LEAKY_RELU", [x], other, "LeakyReluOptions", alpha=0.2)
    pads = m.constant([[0, 0], [1, 2], [2, 1], [0, 0]])
    m.case(name, "PADV2", [x, pads, m.constant(noise(dtype, 1), scale, zero)], same)
    for mode in (0, 1):
        m.case((name, mode), "MIRROR_PAD", [x, pads], same, "MirrorPadOptions", mode=mode)
    m.case(name, "MEAN", [x, m.constant([1, 2])], other, "ReducerOptions")
    m.case(name, "REDUCE_MAX", [x, m.constant([2])], same, "ReducerOptions")
    if dtype != np.int8:  # docs/numerics.md says why
        m.case(name, "SUM", [x, m.constant([1])], (dtype, (), scale * 4, other_zero), "ReducerOptions")
    m.case(name, "SLICE", [x, m.constant([0, 1, 2, 3]), m.constant([1, 2, -1, 4])], same)
    subscripts = [m.constant(each) for each in ([0, -3, 5, 0], [1, 2, -4, 9], [1, 1, -2, 3])]
    m.case(name, "STRIDED_SLICE", [x, *subscripts], same, "StridedSliceOptions", offset=True)
    m.case(name, "GATHER", [x, m.constant([5, 0, 2])], same, "GatherOptions", axis=2)
    m.case(name, "PACK", [x, y], same, "PackOptions", valuesCount=2, axis=2)
    for kind, options in (("BILINEAR", "ResizeBilinearOptions"), ("NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions")):
        for aligned, centred in ((False, False), (True, False), (False, True)):
            fields = {"alignCorners": aligned, "halfPixelCenters": centred}
            m.case((name, fields), f"RESIZE_{kind}", [x, m.constant([7, 5])], same, options, **fields)
    for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
        m.case(name, kind, [x], same, "Pool2DOptions", strideW=2, strideH=1, filterWidth=3, filterHeight=2)
    weights = m.constant(
        noise(np.uint8 if dtype == np.uint8 else np.int8, 4, 3, 4, 8), 0.01, zero * (dtype == np.uint8)
    )
    result = (dtype, (), scale * 6, other_zero)
    m.case(
        name,
        "TRANSPOSE_CONV",
        [m.constant([1, 8, 12, 4]), weights, x],
        result,
        "TransposeConvOptions",
        strideW=2,
        strideH=2,
    )


def add_logic(m, dtype):
    name, scale, zero = np.dtype(dtype).name, 0.05, {np.int8: -7, np.uint8: 121}.get(dtype, 0)
    scale = None if dtype in (np.int32, np.int64) else scale
    values = (
        np.round(3 * noise(np.float32, 20, 5)).astype(dtype) if scale is None or dtype == np.float32 else every(dtype)
    )
    x = m.input(values.reshape(-1, 1), scale, zero)
    y = m.input(values.ravel(), scale and scale * 0.6, zero // 2)
    for kind in ("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL"):
        m.case(name, kind, [x, y], (np.bool_,))
    truths = [m.input(rng.random(shape) < 0.5, None) for shape in ((values.size, 1), (values.size,))]
    m.case(name, "SELECT_V2", [truths[1], x, m.input(values.ravel(), scale, zero)], (dtype, (), scale, zero))
    matrices = [m.input(rng.permutation(np.tile(values.ravel(), 3)).reshape(-1, 3), scale, zero) for _ in range(2)]
    m.case(name, "SELECT", [truths[1], *matrices], (dtype, (), scale, zero))
    if dtype == np.float32:
        m.case(name, "CAST", [x], (np.bool_,))
        m.case(name, "LOGICAL_NOT", truths[:1], (np.bool_,))
        for kind in ("LOGICAL_AND", "LOGICAL_OR"):
            m.case(name, kind, truths, (np.bool_,))


def add_keras_layers(m, dtype):
    """What Keras's embeddings, normalisations, upsampling and attention become."""
    name, scale, zero = np.dtype(dtype).name, 0.001 if dtype == np.int16 else 0.05, -7 * (dtype == np.int8)
    same, other = (dtype, (), scale, zero), (dtype, (), scale * 0.7, zero * -2)
    x = m.input(noise(dtype, 2, 3, 6, 8), scale, zero)
    values = noise(dtype, 500) if dtype == np.float32 else every(dtype)
    line, positive = (m.input(each, scale, zero) for each in (values, np.maximum(values, dtype(zero + 0.01))))
    for result in (same, other):
        m.case(name, "ABS", [line], result)
        m.case(name, "RSQRT", [positive], result)
    m.case(name, "GATHER_ND", [x, m.constant([[1, 2], [0, 1]])], same)
    m.case(name, "REVERSE_V2", [x, m.constant([1, 2])], same)
    m.case(name, "BROADCAST_TO", [m.input(noise(dtype, 3, 1), scale, zero), m.constant([2, 3, 4])], same)
    m.case(name, "REDUCE_MIN", [x, m.constant([1, 3])], same, "ReducerOptions")
    for batches, axis in ((0, 2), (1, 2), (2, 3)):
        indices = m.input(rng.integers(6, size=(2, 3, 4)), None)
        m.case((name, batches), "GATHER", [x, indices], same, "GatherOptions", axis=axis, batchDims=batches)
    if dtype != np.int16:
        result = (dtype, (), scale * 12, zero)
        for shape, flipped in (((3, 8, 5), False), ((2, 1, 5, 8), True), ((8, 5), False)):
            y = m.input(noise(dtype, *shape), scale * 0.6, zero * 2)
            m.case((name, shape), "BATCH_MATMUL", [x, y], result, "BatchMatMulOptions", adjY=flipped)
        m.case(name, "RELU_0_TO_1", [line], other)
        m.case(name, "TILE", [x, m.constant([1, 2, 1, 3])], same)
        m.case(name, "ELU", [line], other)
        m.case(name, "ARG_MIN", [x, m.constant([2])], (np.int32,), "ArgMinOptions", outputType=schema.TensorType.INT32)
        column = m.input(values[:, None], scale * 0.6, zero * 3)
        m.case(name, "SQUARED_DIFFERENCE", [line, column], (dtype, (), 0.3, -128))
    if dtype == np.float32:
        for kind in ("NEG", "SQUARE", "FLOOR", "CEIL", "ROUND", "SIN", "COS", "LOG_SOFTMAX"):
            m.case(name, kind, [x], same)
        m.case(name, "ATAN2", [x, m.input(noise(dtype, 2, 3, 6, 8), None)], same)
        edges = np.float32([0, -0.0, 1, -1, np.inf, -np.inf, 1e-30])
        m.case(name, "ATAN2", [m.input(each, None) for each in np.meshgrid(edges, edges)], same)
        m.case(name, "ADD_N", [x, x, m.input(noise(dtype, 2, 3, 6, 8), None)], same)
        fields = {"radius": 2, "bias": 1.5, "alpha": 0.3, "beta": 0.6}
        row = noise(dtype, 1, 1, 1, 9)  # docs/numerics.md says what the reference kernel leaves out
        truth = (True, row / (1.5 + 0.3 * np.convolve(row.ravel() ** 2, np.ones(5, dtype), "same")) ** 0.6)
        kind, options = "LOCAL_RESPONSE_NORMALIZATION", "LocalResponseNormalizationOptions"
        m.case(name, kind, [m.input(row, None)], same, options, truth=truth, **fields)
        count = m.call("REDUCE_PROD", [m.constant([2, 3]), m.constant([0])], (np.int32,), "ReducerOptions")
        list_ = m.call(
            "RANGE", [m.constant(np.array(2, np.int32)), count, m.constant(np.array(3, np.int32))], (np.int32,)
        )
        m.case(name, "FILL", [list_, m.input(noise(dtype), None)], same)


def add_dilations(m, dtype):
    same, result = (dtype, (), 0.05, 9), (dtype, (), 0.4, -3)
    bias = m.constant(np.zeros(5, dtype if dtype == np.float32 else np.int32), 0.05 * 0.01)
    conv = {"padding": schema.Padding.VALID, "strideW": 1, "strideH": 1, "fusedActivationFunction": 1}
    x, block = m.input(noise(dtype, 2, 7, 8, 3), 0.05, 9), m.constant([2, 3])
    for crops in ([[0, 1], [0, 1]], [[3, 0], [1, 5]]):
        batches = m.call("SPACE_TO_BATCH_ND", [x, block, m.constant([[2, 3], [3, 4]])], same)
        weights = m.constant(noise(dtype, 5, 3, 3, 3), 0.01)
        batches = m.call("CONV_2D", [batches, weights, bias], result, "Conv2DOptions", **conv)
        m.case((dtype, crops), "BATCH_TO_SPACE_ND", [batches, block, m.constant(crops)], result)
    x, block = m.input(noise(dtype, 1, 10, 3), 0.05, 9), m.constant([4])
    batches = m.call("SPACE_TO_BATCH_ND", [x, block, m.constant([[8, 2]])], same)
    batches = m.call("EXPAND_DIMS", [batches, m.constant([1])], same)
    weights = m.constant(noise(dtype, 5, 1, 3, 3), 0.01)
    batches = m.call("CONV_2D", [batches, weights, bias], result, "Conv2DOptions", **conv)
    batches = m.call("RESHAPE", [batches, m.constant([4, 3, 5])], result)
    m.case((dtype, "1-D"), "BATCH_TO_SPACE_ND", [batches, block, m.constant([[0, 2]])], result)


model = Model()
add_curves(model)
for each in (np.int16, np.int8, np.uint8):
    add_others(model, each)
for each in (np.float32, np.int8):
    add_dilations(model, each)
for each, scale, zero in ((np.int8, 0.05, -7), (np.uint8, 0.03, 121), (np.int16, 0.0002, 0)):
    add_functions(model, each, scale, zero)
    add_quotients(model, each, zero)
for each, zero in ((np.int8, -7), (np.int8, -128), (np.uint8, 121), (np.uint8, 255)):
    add_normalizations(model, each, zero)
add_casts(model)
for each in (np.float32, np.int8, np.uint8, np.int32, np.int64):
    add_logic(model, each)
for each in (np.float32, np.int8, np.int16):
    add_keras_layers(model, each)
common.report(model.compare())

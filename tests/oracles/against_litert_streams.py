"""Compares TFLite's recurrent, detection and 3-D operators with LiteRT's reference kernels, over several calls."""

import common
import numpy as np
from flatbuffers import flexbuffers
from litert_cases import Model, noise, rng

F32, TANH = np.float32, 4
CELLS = 6


def lstm_weights(m, dtype, coupled=False, peepholes=False, outputs=CELLS):
    def weights(*shape):
        return m.constant(noise(F32, *shape) / 2 if dtype == F32 else noise(np.int8, *shape), rng.uniform(0.002, 0.01))

    def bias(count):
        return m.constant(noise(F32, count) if dtype == F32 else noise(np.int16, count).astype(np.int32) // 8, 1e-4)

    def gates(make, count=4):
        return [-1 if coupled and k == 0 else make() for k in range(count)]

    return [
        *gates(lambda: weights(CELLS, 5)),
        *gates(lambda: weights(CELLS, outputs)),
        *(gates(lambda: weights(CELLS), 3) if peepholes else [-1] * 3),
        *gates(lambda: bias(CELLS)),
        *([weights(outputs, CELLS), bias(outputs)] if outputs != CELLS else [-1] * 2),
    ]


def add_lstm(m, dtype, time_major=False, clip=0.0, norms=False, cell_scale=2**-11, **form):
    outputs = form.get("outputs", CELLS)
    x = m.input(noise(dtype, *((7, 2, 5) if time_major else (2, 7, 5))), 0.02, 9)
    cell = m.variable(F32 if dtype == F32 else np.int16, (2, CELLS), cell_scale)
    inputs = [x, *lstm_weights(m, dtype, **form), m.variable(dtype, (2, outputs), 0.0071, -3), cell]
    inputs += [m.constant(noise(F32, CELLS)) if norms else -1 for _ in range(4)]
    options = {"fusedActivationFunction": TANH, "cellClip": clip, "projClip": clip / 2, "timeMajor": time_major}
    kind, result = "UNIDIRECTIONAL_SEQUENCE_LSTM", (dtype, (), 0.0071, -3)
    m.case((dtype, clip, form), kind, inputs, result, "UnidirectionalSequenceLSTMOptions", **options)
    if dtype != F32:
        m.graph.operators[-1].intermediates = [m.tensor(np.int8, (0,), 0.0071, -3) for _ in range(5)]


def add_other_recurrences(m):
    x, row = m.input(noise(F32, 2, 7, 5), None), m.input(noise(F32, 2, 5), None)

    def states(count):
        return [m.variable(F32, (2, CELLS)) for _ in range(count)]

    def rnn():
        return [*(m.constant(noise(F32, CELLS, *more) / 2) for more in ((5,), (CELLS,), ())), *states(1)]

    options = {"fusedActivationFunction": TANH, "timeMajor": False}
    inputs = [x, *lstm_weights(m, F32), *lstm_weights(m, F32, coupled=True), *states(4), *[-1] * 9]
    m.case("", "BIDIRECTIONAL_SEQUENCE_LSTM", inputs, (F32,), "BidirectionalSequenceLSTMOptions", **options)
    m.further((F32,))
    inputs = [x, *rnn(), *rnn(), -1, -1, -1]
    m.case(
        "",
        "BIDIRECTIONAL_SEQUENCE_RNN",
        inputs,
        (F32,),
        "BidirectionalSequenceRNNOptions",
        mergeOutputs=True,
        **options,
    )
    m.case("", "UNIDIRECTIONAL_SEQUENCE_RNN", [x, *rnn()], (F32,), "SequenceRNNOptions", **options)
    m.case("", "RNN", [row, *rnn()], (F32,), "RNNOptions", fusedActivationFunction=1)
    m.case("", "LSTM", [row, *lstm_weights(m, F32), *states(2)], (F32,), "LSTMOptions", fusedActivationFunction=TANH)


def add_svdf(m, dtype, rank):
    wide, bias = (F32, noise(F32, 9)) if dtype == F32 else (np.int16, noise(np.int16, 9).astype(np.int32) * 99)
    inputs = [
        m.input(noise(dtype, 2, 20), 0.03, -11),
        m.constant(noise(dtype, 9 * rank, 20), 0.007),
        m.constant(noise(wide, 9 * rank, 3) if dtype == F32 else noise(wide, 9 * rank, 3) // 4, 3e-5),
        m.constant(bias, 1e-8),
        m.variable(wide, (2, 27 * rank), 4e-4),
    ]
    m.case((dtype, rank), "SVDF", inputs, (dtype, (), 0.02, 5), "SVDFOptions", rank=rank, fusedActivationFunction=1)


def add_detections(m):
    anchors = m.constant(rng.uniform(0.2, 0.6, (40, 4)).astype(F32))
    codes, scores = m.input(noise(F32, 1, 40, 4), None), m.input(rng.uniform(size=(1, 40, 4)).astype(F32), None)
    scales = {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    # Without regular suppression, LiteRT leaves the rows that have no box as they were.
    for regular, classes, most, least in (
        (False, 1, 5, 0.3),
        (False, 2, 4, 0.3),
        (True, 1, 5, 0.3),
        (True, 1, 30, 0.9),
    ):
        m.case((regular, classes, most), "CUSTOM", [codes, scores, anchors], (F32,))
        m.further(*[(F32,)] * 3)
        m.file.operatorCodes[-1].customCode = "TFLite_Detection_PostProcess"
        options = {"max_detections": most, "max_classes_per_detection": classes, "detections_per_class": 4}
        options |= {"nms_score_threshold": least, "nms_iou_threshold": 0.4, "use_regular_nms": regular}
        m.graph.operators[-1].customOptions = list(flexbuffers.Dumps(options | scales | {"num_classes": 3}))
    limits = [m.constant(np.array(value)) for value in (np.int32(12), F32(0.2), F32(0.5), F32(0))]
    boxes = [m.input(noise(F32, 20, 4), None), m.input(noise(F32, 20), None)]
    m.case("", "NON_MAX_SUPPRESSION_V4", boxes + limits[:3], (np.int32,))
    m.further((np.int32,))
    m.case("", "NON_MAX_SUPPRESSION_V5", boxes + limits, (np.int32,))
    m.further((F32,), (np.int32,))
    m.case("", "TOPK_V2", [m.input(noise(np.int8, 3, 200), 0.1), m.constant(9)], (np.int8, (), 0.1))
    m.further((np.int32,))


def add_indices(m):
    points, x = m.input(rng.integers(0, 3, (6, 2), np.int32), None), m.input(noise(F32, 6, 4), None)
    m.case("", "SCATTER_ND", [points, x, m.constant([3, 3, 4])], (F32,))
    m.case("", "GATHER_ND", [x, points], (F32,))
    on, off = (m.constant(np.array(value, F32)) for value in (2, -1))
    m.case("", "ONE_HOT", [points, m.constant(2), on, off], (F32,), "OneHotOptions", axis=1)
    m.case("", "CUMSUM", [x, m.constant(0)], (F32,), "CumsumOptions", exclusive=True, reverse=True)
    start = m.input(np.int32([1, 2]), None)
    m.case("", "SLICE", [x, start, m.constant([3, 2])], (F32,))
    m.case("", "DYNAMIC_UPDATE_SLICE", [x, m.constant(noise(F32, 2, 3)), start], (F32,))
    whole, divisors = m.input(rng.integers(-50, 50, 8, np.int32), None), m.constant([3, -3, 7, -7, 1, -1, 2, 60])
    for kind in ("FLOOR_DIV", "FLOOR_MOD"):
        m.case("", kind, [whole, divisors], (np.int32,))
    m.case("", "DIV", [whole, divisors], (np.int32,), "DivOptions")


def add_volumes_and_spectra(m):
    x, bias = m.input(noise(F32, 2, 5, 6, 7, 3), None), m.constant(noise(F32, 4))
    strides = {"strideD": 2, "strideH": 1, "strideW": 3}
    for same in (True, False):
        options = {"padding": 0 if same else 1, **strides}
        filters = m.constant(noise(F32, 3, 2, 3, 3, 4))
        m.case(same, "CONV_3D", [x, filters, bias], (F32,), "Conv3DOptions", dilationHFactor=2, **options)
        shape = m.constant([2, 10, 6, 21, 4] if same else [2, 11, 7, 21, 4])
        filters = m.constant(noise(F32, 3, 2, 3, 4, 3))
        m.case(same, "CONV_3D_TRANSPOSE", [shape, filters, x, bias], (F32,), "Conv3DOptions", **options)
    for lengths in ([1, 256], [4, 16]):
        spectrum = m.call(
            "RFFT2D", [m.input(noise(F32, 2, lengths[0], 200), None), m.constant(lengths)], (np.complex64,)
        )
        for kind in ("REAL", "IMAG", "COMPLEX_ABS"):
            m.case(lengths, kind, [spectrum], (F32,))


model = Model()
for each in (F32, np.int8):
    add_lstm(model, each)
    add_lstm(model, each, time_major=True, clip=0.7, coupled=True, cell_scale=2**-15)
    add_lstm(model, each, clip=1.0, outputs=4, cell_scale=2**-9)
    add_svdf(model, each, 1)
    add_svdf(model, each, 2)
add_lstm(model, F32, peepholes=True, norms=True)
add_other_recurrences(model)
add_detections(model)
add_indices(model)
add_volumes_and_spectra(model)
common.report(model.compare(calls=4))

"""State, loops, detection heads and volumes in generated code, against ONNX's own evaluator."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import convmill

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.normal(size=shape).astype(np.float32)


def parse(text, **constants):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21, "own": 1]>' + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items())
    return model


def compiled(model, target="c", **options):
    return convmill.compile(model.SerializeToString(), target, **options)


def expect_same(model, *calls, target="c"):
    ours, names = compiled(model, target), [port.name for port in model.graph.input]
    for inputs in calls:
        expected = ReferenceEvaluator(model).run(None, dict(zip(names, inputs, strict=True)))
        for port, got, wanted in zip(model.graph.output, ours.run(*inputs), expected, strict=True):
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), port.name
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4, err_msg=port.name)
    return ours


@pytest.mark.parametrize("target", ["c", "native"])
def test_quantising_takes_ties_to_even(target):
    model = parse(
        "g (float[21] x) => (int8[21] y) { y = QuantizeLinear(x, scale, zero) }", scale=np.float32(0.5), zero=np.int8(3)
    )
    expect_same(model, [np.arange(-10, 11, dtype=np.float32) / 4], target=target)


STREAMING = """g (float[1,2,1] x, float[1,2,3] past) => (float[1,5,1] y, float[1,2,3] next) {
  window = Concat<axis=2>(past, x)
  y = Conv(window, w)
  next = Slice(window, one, four, two)
}"""


def streaming(w):
    return parse(STREAMING, w=w, one=[1], four=[4], two=[2])


def test_a_stream_convolves_as_the_whole_signal_does(tmp_path, command):
    w, signal = floats(5, 2, 4), floats(6, 1, 2, 1)
    padded = np.concatenate([np.zeros((3, 2)), signal[:, 0, :, 0]])
    expected = np.array([np.einsum("oit,ti->o", w, padded[t : t + 4]) for t in range(6)])[:, None, :, None]
    model = compiled(streaming(w), state={"next": "past"})
    assert "append" in model.show("graph") + str(model.manifest["layers"])
    first, second = model.stream(), model.stream()
    for frame, wanted in zip(signal, expected, strict=True):
        np.testing.assert_allclose(first(frame), wanted, atol=1e-5)
        second(-frame)
    first.reset()
    np.testing.assert_allclose([first(signal[0]), model(signal[0])], expected[[0, 0]], atol=1e-5)

    onnx.save(streaming(w), tmp_path / "net.onnx")
    np.save(tmp_path / "signal.npy", signal)
    done = command("run", "net.onnx", "--state", "next=past", "--stream", "--input", "signal.npy", "-o", "out")
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(np.load(tmp_path / "out/output0.npy"), expected, atol=1e-5)


def test_a_state_must_fit_its_input():
    for state, message in (({"y": "past"}, "its next value"), ({"nxt": "past"}, "mean 'next'"), ({"y": "z"}, "'z'")):
        with pytest.raises(convmill.ModelError, match=message):
            compiled(streaming(floats(5, 2, 4)), state=state)


def test_an_error_suggests_the_cut_that_avoids_it():
    model = parse("g (float[2,2] x) => (float y) { a = Relu(x) b = Neg(a) c = Det(b) y = Add(c, a) }")
    with pytest.raises(convmill.ModelError, match="add --output 'b' --output 'a'"):
        compiled(model)
    b, a = compiled(model, outputs=["b", "a"])(np.float32([[1, -2], [3, 4]]))
    assert (a.tolist(), b.tolist()) == ([[1, 0], [3, 4]], [[-1, 0], [-3, -4]])


def recurrent(steps):
    text = f"""g (float[{steps},2,3] x) => (float[] a, float[] h, float[] b, float[] c, float[] d) {{
      a, h = LSTM<hidden_size=4>(x, w4, r4, b4)
      b = GRU<hidden_size=4>(x, w3, r3, b3)
      c = GRU<hidden_size=4, linear_before_reset=1>(x, w3, r3, b3)
      d = RNN<hidden_size=4>(x, w1, r1, b1)
    }}"""
    shapes = {"w": (4, 3), "r": (4, 4), "b": (8,)}
    weights = {f"{name}{n}": floats(1, n * s[0], *s[1:]) / 2 for n in (1, 3, 4) for name, s in shapes.items()}
    return parse(text, **weights)


def test_recurrent_layers_are_loops():
    short = expect_same(recurrent(5), [floats(5, 2, 3)])
    assert len(compiled(recurrent(500)).manifest["layers"]) == len(short.manifest["layers"])


def test_loops_branches_functions_and_sequences():
    text = """g (float[4,3] x, bool flag)
      => (float[] last, float[] rows, float[] sum, float[] sums, float[] side, float[] list) {
      last, rows = Loop(four, yes, start) <body = b (int64 i, bool on, float[] h)
        => (bool more, float[] next, float[] row) {
        item = Gather(x, i)  mixed = MatMul(item, w)  total = Add(mixed, h)  next = Tanh(total)
        row = Neg(next)  more = Less(i, two)
      }>
      sum, sums = Scan<num_scan_inputs=1, body = s (float[] before, float[] item) => (float[] after, float[] copy) {
        after = Add(before, item)  copy = Identity(after)
      }>(start, x)
      side = If(flag) <then_branch = t () => (float[] y) { y = own.Leaky<slope=0.5>(x) },
                       else_branch = e () => (float[] y) { y = MatMul(x, w) }>
      parts = SplitToSequence(x)  fewer = SequenceErase(parts, two)  longer = SequenceInsert(fewer, x)
      list = ConcatFromSequence<axis=0>(longer)
    }
    <domain: "own", opset_import: ["": 21]>
    Leaky<slope>(a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
    start, w, x = floats(3), floats(3, 3), floats(4, 3)
    ours, states = compiled(parse(text, four=4, two=2, yes=True, start=start, w=w)), [start]
    for row in x[:3]:
        states.append(np.tanh(row @ w + states[-1]))
    sums = start + np.cumsum(x, axis=0)
    for flag, side in ((True, np.maximum(x, x / 2)), (False, x @ w)):
        expected = states[3], -np.array(states[1:]), sums[3], sums, side, x[[0, 1, 3, 0, 1, 2, 3]]
        for got, wanted in zip(ours.run(x, np.array(flag)), expected, strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-5)


DETECTOR = """g (float[1,30,4] boxes, float[1,3,30] scores)
  => (int64[] chosen, float[] corners, float[] best, int64[] at) {
  chosen = NonMaxSuppression(boxes, scores, most, overlap, least)
  which = Gather<axis=1>(chosen, two)
  picked = Gather<axis=1>(boxes, which)
  corners = Squeeze(picked, first)
  best, at = TopK(scores, most)
}"""
LIMITS = {"most": [5], "overlap": np.float32([0.1]), "least": np.float32([1]), "two": 2, "first": [0]}


def test_detections_come_with_their_count():
    corners = floats(1, 30, 2)
    boxes = np.concatenate([corners, corners + 2], axis=2)
    model = expect_same(parse(DETECTOR, **LIMITS), [boxes, floats(1, 3, 30)], [boxes, 3 * floats(1, 3, 30)])
    assert [port.get("rows_output") for port in model.manifest["outputs"]] == [4, 4, None, None, None]
    assert model(boxes, np.zeros((1, 3, 30), np.float32))[1].shape == (0, 4)


@pytest.mark.parametrize("user", ["Shape(picked)", "ReduceSum(picked)", "Concat<axis=1>(picked, boxes)"])
def test_a_varying_length_cannot_be_mixed(user):
    with pytest.raises(convmill.ModelError, match=r"(?s)'corners'.*known only at run time.*--output"):
        compiled(parse(DETECTOR.replace("Squeeze(picked, first)", user), **LIMITS))


def test_volumes_sampling_and_transforms():
    text = """g (float[1,4,5,4,6] x, float[1,2,4,5] image, float[1,3,3,2] grid, float[1,200,1] sound) => (
        float[] a, float[] b, float[] c, float[] d, float[] e, float[] f,
        float[] pooled, int64[] at, float[] h, float[] i) {
      a = Conv<pads=[1,0,1,1,1,0], strides=[2,1,1]>(x, w, bias)
      b = ConvTranspose<strides=[2,2,1], pads=[1,0,0,0,1,0]>(x, back)
      c = AveragePool<kernel_shape=[2,2,3], strides=[2,1,2]>(x)
      d = Resize<mode="linear">(x, "", scales)
      e = GridSample<padding_mode="reflection">(image, grid)
      f = Einsum<equation="ncdhw,mcdd->wmh">(x, square)
      pooled, at = MaxPool<kernel_shape=[2,2], strides=[2,2]>(image)
      h = DFT<onesided=1>(sound)
      i = Resize<mode="cubic", antialias=1>(image, "", shrink)
    }""".replace("mcdd", "mcd")
    constants = {
        "w": floats(3, 4, 3, 2, 3),
        "bias": floats(3),
        "back": floats(4, 2, 3, 2, 2),
        "square": floats(2, 4, 5),
    }
    model = parse(text, scales=np.float32([1, 1, 2, 1.5, 1]), shrink=np.float32([1, 1, 0.5, 0.6]), **constants)
    expect_same(model, [floats(1, 4, 5, 4, 6), floats(1, 2, 4, 5), floats(1, 3, 3, 2), floats(1, 200, 1)])


def test_half_a_spectrum_is_cut_or_padded_to_the_signal():
    """Unlike ONNX Runtime, NumPy agrees with ONNX's text here."""
    text = """g (float[2,9,2] x) => (float[] cut, float[] padded) {
      cut = DFT<inverse=1, onesided=1>(x, short)
      padded = DFT<inverse=1, onesided=1>(x, long)
    }"""
    x = floats(2, 9, 2)
    for got, length in zip(compiled(parse(text, short=10, long=96)).run(x), (10, 96), strict=True):
        np.testing.assert_allclose(got[..., 0], np.fft.irfft(x[..., 0] + 1j * x[..., 1], length), atol=1e-6)

"""The expected details are those that ONNX Runtime 1.32 and LiteRT 2.4 give."""

import numpy as np
import onnx
import pytest

import convmill

LABELS = ["circle", "square", "triangle", "cross"]


def test_a_session_describes_and_runs_a_model(onnx_model):
    proto = onnx_model(
        "net (float[batch, ?] x, int64[2] k, float[1] w) => (float[batch, ?] y, int64[2] twice)"
        "{ y = Mul(x, w) twice = Add(k, k) }",
        w=np.float32([10]),
    )
    onnx.helper.set_model_props(proto, {"character": "a\nß"})
    options = convmill.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 2, 4
    options.graph_optimization_level = convmill.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = convmill.InferenceSession(proto.SerializeToString(), options, providers=[("CPUExecutionProvider", {})])
    assert [(port.name, port.type, port.shape) for port in session.get_inputs() + session.get_outputs()] == [
        ("x", "tensor(float)", ["batch", None]),
        ("k", "tensor(int64)", [2]),
        ("y", "tensor(float)", ["batch", None]),
        ("twice", "tensor(int64)", [2]),
    ]
    assert (session.get_modelmeta().graph_name, session.get_modelmeta().custom_metadata_map) == (
        "net",
        {"character": "a\nß"},
    )
    feed = {"k": [1, 2], "x": np.float32([[1, 2, 3]])}
    assert [each.tolist() for each in session.run(None, feed)] == [[[10, 20, 30]], [2, 4]]
    assert [each.tolist() for each in session.run(["twice"], feed)] == [[2, 4]]
    for names, given, message in [
        (None, {"x": feed["x"]}, r"Required inputs \(\['k'\]\) are missing"),
        (None, feed | {"z": 1}, "Invalid input name: z"),
        (["z"], feed, "Invalid output name: z"),
    ]:
        with pytest.raises(ValueError, match=message):
            session.run(names, given)


def test_an_interpreter_describes_and_runs_a_model(shapes):
    interpreter = convmill.Interpreter(model_path=str(shapes / "shapes.tflite"))
    (given,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    assert (given["index"], given["shape"].tolist(), given["dtype"]) == (0, [1, 24, 24, 1], np.int8)
    assert given["quantization"] == (pytest.approx(0.005716, abs=1e-6), -80)
    scale, zero_point = given["quantization"]
    reals = np.stack([np.load(shapes / f"{label}.npy").reshape(24, 24, 1) for label in LABELS])
    pictures = np.clip(np.round(reals / scale) + zero_point, -128, 127).astype(np.int8)
    with pytest.raises(RuntimeError, match="allocate_tensors"):
        interpreter.invoke()

    interpreter.allocate_tensors()
    with pytest.raises(ValueError, match=r"got float32.* expected int8"):
        interpreter.set_tensor(given["index"], reals[:1])
    interpreter.tensor(given["index"])()[0] = pictures[2]
    interpreter.invoke()
    assert interpreter.get_tensor(result["index"]).argmax() == 2

    with pytest.raises(ValueError, match="Cannot resize"):
        interpreter.resize_tensor_input(given["index"], [1, 12, 24, 1], strict=True)
    interpreter.resize_tensor_input(given["index"], pictures.shape)
    interpreter.allocate_tensors()
    assert interpreter.get_output_details()[0]["shape"].tolist() == [4, 4]
    interpreter.set_tensor(given["index"], pictures)
    interpreter.invoke()
    assert interpreter.get_tensor(result["index"]).argmax(axis=1).tolist() == [0, 1, 2, 3]

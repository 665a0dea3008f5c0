import subprocess

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import convmill

CONV = "net (float[N, 4, H, W] x) => (float[N, 8, H, W] y) { y = Conv<pads = [1, 1, 1, 1]>(x, w) }"


def noise(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def check(model, proto, **inputs):
    for got, expected in zip(model.run(*inputs.values()), ReferenceEvaluator(proto).run(None, inputs), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4, strict=True)


def test_each_shape_is_built_once_and_a_batch_not_at_all(onnx_model, compiler_runs):
    proto = onnx_model(CONV, w=noise(8, 4, 3, 3))
    model = convmill.compile(proto.SerializeToString(), "c")
    for shape, builds in [((1, 5, 6), 1), ((3, 5, 6), 0), ((2, 7, 3), 1), ((1, 7, 3), 0), ((4, 5, 6), 0)]:
        check(model, proto, x=noise(shape[0], 4, *shape[1:]))
        assert compiler_runs() == builds
    assert model(noise(0, 4, 5, 6)).shape == (0, 8, 5, 6)
    with pytest.raises(convmill.UsageError, match=r"x: .* is \(1, 3, 5, 6\), but the model takes \(\?, 4, \?, \?\)"):
        model(noise(1, 3, 5, 6))
    with pytest.raises(convmill.ModelError, match="open extents"):
        model.show("graph")


def test_shapes_share_their_weights(onnx_model, compiler_runs, tmp_path):
    weights = noise(64, 256, 1, 1)
    proto = onnx_model("net (float[1, 256, H, 24] x) => (float[1, 64, H, 24] y) { y = Conv(x, w) }", w=weights)
    model = convmill.compile(proto.SerializeToString(), "c")
    for rows in (6, 12):
        check(model, proto, x=noise(1, 256, rows, 24) / 16)
    assert sum(file.stat().st_size >= weights.nbytes for file in (tmp_path / "cache").iterdir()) == 1


@pytest.mark.parametrize(
    ("body", "is_batched"),
    [
        ("y = Softmax<axis = 1>(x)", True),
        ("y = MatMul(x, w)", True),
        ("t = Transpose<perm = [0, 2, 1]>(x) y = MatMul(x, t)", True),
        ("t = Transpose<perm = [1, 0, 2]>(x) r = Relu(t) y = Transpose<perm = [1, 0, 2]>(r)", True),
        ("y = Flatten<axis = 2>(x)", True),
        ("s = Shape(x) e = Expand(row, s) y = Concat<axis = 1>(e, x)", True),
        ("y = Softmax<axis = 0>(x)", False),
        ("m = ReduceMean<axes = [0]>(x) y = Sub(x, m)", False),
        ("y = Transpose<perm = [1, 0, 2]>(x)", False),
        ("t = Transpose<perm = [1, 0, 2]>(x) y = Flatten<axis = 2>(t)", False),
        ("t = Transpose<perm = [1, 0, 2]>(x) s = Shape(x) y = Reshape(t, s)", False),
        ("y = Slice(x, back, far, zero, back)", False),
        ("y = Concat<axis = 0>(x, x)", False),
        ("s = Shape<end = 1>(x) n = Cast<to = 1>(s) y = Div(x, n)", False),
    ],
)
def test_samples_run_alone_only_if_the_model_keeps_them_apart(onnx_model, body, is_batched):
    constants = {"back": np.int64([-1]), "far": np.int64([-99]), "zero": np.int64([0])}
    proto = onnx_model(f"net (float[N, 3, 4] x) => (y) {{ {body} }}", w=noise(4, 5), row=noise(1, 1, 4), **constants)
    model = convmill.compile(proto.SerializeToString(), "c")
    assert model.manifest["inputs"][0].get("batched", False) == is_batched
    check(model, proto, x=noise(5, 3, 4))


@pytest.mark.parametrize("target", ["c", "cortex-m4"])
def test_an_input_without_a_batch_serves_every_sample(onnx_model, target):
    proto = onnx_model("net (float[N, 3] x, float[3] by) => (float[N, 3] y) { y = Mul(x, by) }")
    check(convmill.compile(proto.SerializeToString(), target), proto, x=noise(4, 3), by=noise(3))


def test_batches_of_two_sizes_broadcast(onnx_model):
    proto = onnx_model("net (float[N, 3] a, float[M, 3] b) => (y) { y = Add(a, b) }")
    check(convmill.compile(proto.SerializeToString(), "c"), proto, a=noise(4, 3), b=noise(1, 3))


def test_untyped_relay_takes_the_type_and_shape_of_its_input():
    model = convmill.compile(b"fn (%x) { add(%x, %x) }", "c")
    assert model(np.int32([[1, 2]])).tolist() == [[2, 4]]
    assert model([0.25]).tolist() == [0.5]


def test_c_gets_a_function_for_batches(onnx_model, tmp_path):
    proto = onnx_model("net (float[N, 2] x, float[2] by) => (float[N, 2] y) { y = Mul(x, by) }")
    convmill.compile(proto.SerializeToString(), "c", name="net").save(tmp_path)
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "net.h"\nint main(void) {\n'
        "  float x[6] = {1, 2, 3, 4, 5, 6}, by[2] = {10, 100}, y[6];\n"
        "  int status = net_run_batch(3, x, by, y, NULL);\n"
        '  for (int k = 0; k < 6; ++k) printf("%g ", y[k]);\n  return status;\n}\n'
    )
    subprocess.run(
        ["cc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "main.c", "net.c"], cwd=tmp_path, check=True
    )
    assert subprocess.check_output(tmp_path / "a.out").split() == b"10 200 30 400 50 600".split()

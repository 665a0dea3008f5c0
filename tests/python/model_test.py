import json
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import convmill
from convmill import gpu

CONV = b'fn (%data, %file) { nn.conv2d(%data, %file, data_layout="NHWC", kernel_layout="HWIO") }'
LABELS = ["circle", "square", "triangle", "cross"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"target": "c", "io": "arena", "optimize": "ram"},
        {"target": "x86-avx512"},
        {"target": "x86-avx2", "threads": 2},
        {"target": "cortex-m4"},
    ],
    ids=str,
)
def test_gives_what_onnx_does(shapes, options):
    model = convmill.compile(shapes / "shapes.onnx", **options)
    picture = np.random.default_rng(0).random((1, 1, 24, 24), np.float32)
    (expected,) = ReferenceEvaluator(onnx.load(shapes / "shapes.onnx")).run(None, {"picture": picture})
    np.testing.assert_allclose(model(picture), expected, atol=1e-4)
    assert ("QEMU" in model.runs_on) == (options.get("target") == "cortex-m4")


@pytest.mark.parametrize(
    ("file", "target"), [("shapes.onnx", "native"), ("shapes.tflite", "native"), ("shapes.tflite", "gemmini")]
)
def test_takes_bytes_and_converts_floats(shapes, file, target):
    model = convmill.compile((shapes / file).read_bytes(), target)
    for index, label in enumerate(LABELS):
        picture = np.load(shapes / f"{label}.npy").reshape(model.manifest["inputs"][0]["shape"])
        assert model(picture.astype(">f8")).argmax() == index


def test_tensors_on_a_gpu_stay_there(onnx_model, emulator):
    content = onnx_model(
        "net (float[4] x, int64[2] at, float[2] b) => (y, z) { y = Gather(x, at) z = Add(b, y) }"
    ).SerializeToString()
    model = convmill.compile(content, "cuda-sm80")
    table, sums = gpu.to_cuda(np.float32([10, 20, 30, 40])), gpu.to_cuda(np.float32([1, 2]))
    picked, total = model(table, gpu.to_cuda(np.int64([3, 0])), sums)
    assert picked.__dlpack_device__() == (2, 0)
    assert (gpu.to_numpy(picked).tolist(), gpu.to_numpy(total).tolist()) == ([40, 10], [41, 12])
    with pytest.raises(convmill.UsageError, match="out of range"):
        model(table, gpu.to_cuda(np.int64([4, 0])), sums)
    with pytest.raises(convmill.UsageError, match="another device"):
        model(table, np.int64([3, 0]), sums)
    with pytest.raises(convmill.UsageError, match="capability 90, which cannot run code for c"):
        convmill.compile(content, "c")(table, gpu.to_cuda(np.int64([3, 0])), sums)

    summing = onnx_model("net (float[2] x, float[2] sum) => (y, next) { next = Add(x, sum) y = Neg(next) }")
    stream = convmill.compile(summing.SerializeToString(), "cuda-sm90a", state={"next": "sum"}).stream()
    assert [gpu.to_numpy(stream(sums)).tolist() for _ in range(2)] == [[-1, -2], [-2, -4]]


def test_says_why_a_run_fails():
    text = "lookup (float[3] table, int64[2] at) => (float[2] y) { y = Gather(table, at) }"
    lookup = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + text)
    model, table = convmill.compile(lookup.SerializeToString(), "c"), np.float32([10, 20, 30])
    for index in (3, -4, 2**32):
        with pytest.raises(convmill.UsageError, match=r"y/check: .* out of range: it must be from -3 to 2"):
            model(table, np.int64([0, index]))
    assert model(table, np.int64([-3, 2])).tolist() == [10, 30]


@pytest.mark.parametrize("target", ["c", "native", "cortex-m4", "gemmini"])
def test_integer_sums_use_all_of_int32(target):
    depth = 70_000
    text = b'fn (%x, %w) { nn.dense(%x, %w, out_dtype="int32") }'
    weights = np.int8([[-128], [127]]).repeat(depth, axis=1)
    model = convmill.compile(text, target, input_shapes={"x": f"1x{depth}:int8"}, params={"w": weights})
    assert model(weights[:1]).tolist() == [[128 * 128 * depth, -128 * 127 * depth]]


def test_binds_params_and_takes_any_layout():
    weights = np.array([1, 10, 100, 1000], np.float32).reshape(2, 2, 1, 1)
    model = convmill.compile(CONV, input_shapes={"data": (1, 2, 3, 1)}, params={"file": weights})
    data = np.arange(1, 7, dtype=np.float32).reshape(1, 2, 3, 1)
    data.flags.writeable = False
    for given in (data, np.asfortranarray(data), data.repeat(2, axis=2)[:, :, ::2], data.tolist()):
        assert model(given).ravel().tolist() == [5421, 6532]


def test_gives_several_outputs_as_a_tuple():
    model = convmill.compile(
        b'fn (%x, %y) { (add(%x, %y), cast(%x, dtype="bfloat16")) }', input_shapes={"x": [2], "y": "2:float32"}
    )
    total, narrow = model(np.float32([1.5, -2]), np.float32([10, 20]))
    assert (total.tolist(), narrow.tolist()) == ([11.5, 18], [1.5, -2])


def test_copies_neither_input_nor_output():
    model = convmill.compile(b"fn (%x: Tensor[(1000000), float32]) { nn.relu(%x) }")
    data = np.full(1_000_000, -1, np.float32)
    tracemalloc.start()
    result = model(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not result.any()
    assert peak < 1.1 * result.nbytes


def test_threads_share_a_model(shapes):
    model = convmill.compile(shapes / "shapes.onnx")
    pictures = [np.load(shapes / f"{label}.npy") for label in LABELS]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda picture: model(picture).argmax(), pictures * 200)) == [0, 1, 2, 3] * 200


def test_other_threads_go_on_during_a_call(shapes, tmp_path, monkeypatch):
    """The compiler of the first call waits for a file, which only a thread that has the GIL can write."""
    compiler = tmp_path / "compiler"
    compiler.write_text(
        f"#!/bin/sh\ntouch {tmp_path}/started\n"
        f'for _ in $(seq 600); do [ -e {tmp_path}/go ] && exec cc "$@"; sleep 0.1; done\nexit 1\n'
    )
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    model = convmill.compile(shapes / "shapes.onnx", "c")
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(model, np.load(shapes / "cross.npy"))
        while not (tmp_path / "started").exists() and not result.done():
            threading.Event().wait(0.01)
        (tmp_path / "go").touch()
        assert result.result().argmax() == 3


def test_shows_and_saves_what_the_command_does(shapes, command, tmp_path):
    file = shapes / "shapes.tflite"
    model = convmill.compile(str(file), "cortex-m4", name="net", max_ram="8K")
    options = [file, "--target", "cortex-m4", "--name", "net", "--max-ram", "8192"]
    for stage in ("graph", "loops", "scheduled", "source"):
        assert model.show(stage) == command("show", *options, "--stage", stage).stdout
    assert command("compile", *options, "-o", "theirs", "--report", "page.html").returncode == 0
    assert {path.name: path.read_bytes() for path in model.save(tmp_path / "our sources")} == {
        path.name: path.read_bytes() for path in (tmp_path / "theirs").iterdir()
    }
    assert model.manifest == json.loads((tmp_path / "theirs/net.json").read_text())
    assert model.report() == (tmp_path / "page.html").read_text()
    assert command("--version").stdout.strip() == convmill.__version__
    assert f'version = "{convmill.__version__}"' in (shapes / "../../pyproject.toml").read_text()


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"target": "cortex-m44"}, convmill.UsageError),
        ({"optimize": "size"}, convmill.UsageError),
        ({"max_ram": 64}, convmill.ModelError),
        ({"name": "--help"}, convmill.UsageError),
    ],
    ids=str,
)
def test_errors_have_the_commands_messages(shapes, command, options, kind):
    with pytest.raises(kind) as caught:
        convmill.compile(shapes / "shapes.onnx", **options)
    words = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    assert f"{caught.value}\n" == command("show", shapes / "shapes.onnx", "--stage=graph", *words).stderr


def test_errors_name_what_is_wrong(shapes, monkeypatch):
    monkeypatch.setenv("CONVMILL_CACHE_MB", "0")
    with pytest.raises(convmill.ModelError, match=r"^model\.relay:1:.*data has 3 channels, but the kernel takes 4"):
        convmill.compile(CONV, input_shapes={"data": (1, 8, 8, 3), "file": (3, 3, 4, 8)})
    with pytest.raises(convmill.UsageError, match=r"absent\\xff\.onnx"):
        convmill.compile("-absent\udcff.onnx")
    model = convmill.compile(shapes / "shapes.onnx")
    picture = np.load(shapes / "cross.npy")
    for inputs, message in [
        ((), "takes 1 inputs, not 0"),
        ((picture,) * 3, "not 3"),
        ((picture[0],), r"\(1, 24, 24\)"),
        ((picture.astype(np.int8),), "int8"),
    ]:
        with pytest.raises(convmill.UsageError, match=message):
            model(*inputs)
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(convmill.ToolError, match="apt-get install gcc"):
        model(picture)
    monkeypatch.delenv("CC")
    assert model(picture).argmax() == 3


@pytest.mark.parametrize("other", ["onnx", "torch", "tensorflow"])
def test_imports_beside(shapes, other):
    pytest.importorskip(other)
    for first, second in [(other, "convmill"), ("convmill", other)]:
        subprocess.run(
            [
                sys.executable,
                "-c",
                f"import {first}, {second}, sys; convmill.compile(sys.argv[1])",
                shapes / "shapes.onnx",
            ],
            check=True,
        )

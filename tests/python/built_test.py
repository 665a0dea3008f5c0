"""The cache, saved models, and weights that are too large for the C compiler."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest

import convmill

SCALE = "net (float[N, 3] x) => (float[N, 3] y) { y = Mul(x, w) }"
ONES = np.ones((1, 3), np.float32)


def run_in_new_process(model):
    code = "import convmill, sys; print(convmill.compile(sys.argv[1], 'c')([[1., 1, 1]]).tolist())"
    return subprocess.Popen([sys.executable, "-c", code, model], stdout=subprocess.PIPE)


def result_of(process):
    return json.loads(process.communicate()[0])


def test_a_new_process_finds_the_model_built_and_mends_damage(onnx_model, compiler_runs, tmp_path):
    onnx.save(onnx_model(SCALE, w=np.float32([1, 2, 3])), tmp_path / "net.onnx")
    assert [result_of(each) for each in [run_in_new_process(tmp_path / "net.onnx") for _ in range(3)]] == [
        [[1, 2, 3]]
    ] * 3
    assert compiler_runs() > 0
    assert result_of(run_in_new_process(tmp_path / "net.onnx")) == [[1, 2, 3]]
    assert compiler_runs() == 0
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(b"\x55" + entry.read_bytes()[1:])
        assert result_of(run_in_new_process(tmp_path / "net.onnx")) == [[1, 2, 3]]


def test_other_weights_give_other_results_from_the_same_code(onnx_model, compiler_runs, tmp_path):
    """The two models' own files are alike, and only their external data differs."""
    for k in (1, 2):
        (tmp_path / str(k)).mkdir()
        file, weights = tmp_path / str(k) / "net.onnx", np.float32([k, 5, 6])
        onnx.save(onnx_model(SCALE, w=weights), file, save_as_external_data=True, location="data", size_threshold=0)
        assert convmill.compile(file, "c")(ONES).tolist() == [[k, 5, 6]]
        assert compiler_runs() == (k == 1)
    model = convmill.compile(file, "c")
    (tmp_path / "2/data").write_bytes(np.float32([7, 8, 9]).tobytes())
    with pytest.raises(convmill.UsageError, match=r"data: .* has changed"):
        model.show("graph")
    assert convmill.compile(file, "c")(ONES).tolist() == [[7, 8, 9]]
    for k in (1, 2):
        scaled = convmill.compile(b"fn (%x, %w) { multiply(%x, %w) }", "c", params={"w": ONES * k})
        assert scaled(ONES).tolist() == [[k, k, k]]


def test_the_commands_use_the_cache_and_can_clear_it(shapes, command, compiler_runs, tmp_path):
    for builds in (True, False):
        assert command("verify", shapes / "shapes.onnx", "--target", "c").returncode == 0
        assert (compiler_runs() > 0) == builds
    (tmp_path / "cache/mine.txt").touch()
    assert "entries  2\n" in command("cache").stdout
    assert "entries  0\n" in command("cache", "--clear").stdout
    assert [file.name for file in (tmp_path / "cache").iterdir()] == ["mine.txt"]


def test_a_saved_model_needs_no_compiler(onnx_model, tmp_path, monkeypatch):
    proto = onnx_model("net (float[N, W] x) => (float[N, W] y) { y = Mul(x, w) }", w=np.float32([3]))
    model = convmill.compile(proto.SerializeToString())
    model(ONES), model(ONES[:, :2])
    model.save_built(tmp_path / "net.built")
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setenv("CONVMILL_CACHE_MB", "0")
    loaded = convmill.load(tmp_path / "net.built")
    assert loaded([[1.0, 2, 3]]).tolist() == [[3, 6, 9]]
    assert loaded([[1.0, 2], [3, 4]]).tolist() == [[3, 6], [9, 12]]
    with pytest.raises(convmill.UsageError, match=r"has code only for .*\(1, 3\).*\(1, 2\)"):
        loaded([[1.0]])


def test_loading_says_what_is_wrong(shapes, tmp_path):
    good, bad = tmp_path / "good", tmp_path / "bad"
    convmill.compile(shapes / "shapes.onnx", "c").save_built(good)
    with zipfile.ZipFile(good) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    index = json.loads(members["index.json"])
    (tmp_path / "refusing.c").write_text("int convmill_load(void) { return 0; }")
    subprocess.run(["cc", "-shared", "refusing.c"], cwd=tmp_path, check=True)
    for changed, kind, message in [
        ({"index.json": json.dumps(index | {"convmill_built_format": 2})}, convmill.ModelError, "has format 2"),
        ({"index.json": json.dumps(index | {"machine": "vax"})}, convmill.ToolError, "built for vax"),
        ({index["shapes"][0]["members"][0]: (tmp_path / "a.out").read_bytes()}, convmill.ToolError, "this processor"),
    ]:
        with zipfile.ZipFile(bad, "w") as archive:
            for name, content in (members | changed).items():
                archive.writestr(name, content)
        with pytest.raises(kind, match=message):
            convmill.load(bad)
    whole = good.read_bytes()
    for content in (b"", whole[:-30], whole[:9000] + b"?" * 9 + whole[9009:], (shapes / "shapes.onnx").read_bytes()):
        bad.write_bytes(content)
        with pytest.raises(convmill.ModelError, match="damaged"):
            convmill.load(bad)
    with pytest.raises(convmill.UsageError, match="cannot read"):
        convmill.load(tmp_path / "absent")


@pytest.mark.parametrize("compiler", ["gcc", "clang++ -x c++"])
def test_large_weights_are_a_binary_file_and_build_from_any_folder(onnx_model, tmp_path, compiler):
    weights = np.arange(300_000, dtype=np.float32)
    proto = onnx_model("net (float[300000] x) => (float[300000] y) { y = Add(x, w) }", w=weights)
    model, out = convmill.compile(proto.SerializeToString(), name="net"), tmp_path / "the model"
    assert sum(file.stat().st_size for file in model.save(out) if file.name != model.manifest["weights_file"]) < 20_000
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "the model/net.h"\nstatic float x[300000], y[300000];\n'
        'int main(void) { return net_run(x, y, NULL) || printf("%g %g", y[1], y[299999]) < 0; }\n'
    )
    sources = [f"the model/{name}" for name in model.manifest["sources"]]
    words = [*compiler.split(), "-Wall", "-Wextra", "-Werror", *model.manifest["cflags"], "main.c", *sources]
    subprocess.run(words, cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "a.out") == b"1 299999"
    convmill.compile(proto.SerializeToString(), "c", name="net").save(out)
    assert sorted(file.name for file in out.iterdir()) == ["net.c", "net.h", "net.json", "net_weights.c"]

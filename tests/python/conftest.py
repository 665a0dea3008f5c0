"""The package under test is on PYTHONPATH, or installed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import convmill


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    os.environ["CONVMILL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def shapes():
    return Path(__file__).parents[2] / "examples/shapes"


@pytest.fixture
def command(tmp_path):
    """Runs the package's own command."""
    return lambda *words: subprocess.run(
        [sys.executable, "-m", "convmill", *map(str, words)], cwd=tmp_path, capture_output=True, text=True
    )


@pytest.fixture
def onnx_model():
    """Makes a model of ONNX's own text, and of arrays for its initializers."""

    def make(text, **weights):
        model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + text)
        model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
        return model

    return make


@pytest.fixture
def compiler_runs(tmp_path, monkeypatch):
    """Starts from an empty cache, and gives a function that counts the sources compiled since it was last called."""
    compiler, log = tmp_path / "counting-cc", tmp_path / "compiled.log"
    compiler.write_text(f'#!/bin/sh\ncase " $* " in *" -c "*) echo >> {log};; esac\nexec cc "$@"\n')
    compiler.chmod(0o755)
    log.touch()
    monkeypatch.setenv("CC", str(compiler))
    monkeypatch.setenv("CONVMILL_CACHE", str(tmp_path / "cache"))

    def count():
        runs = len(log.read_text())
        log.write_text("")
        return runs

    return count


@pytest.fixture(scope="session")
def emulator():
    if not shutil.which("nvcc"):
        pytest.skip("there is no CUDA toolkit")
    convmill.gpu.emulate(90)

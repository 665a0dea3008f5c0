"""The package under test is on PYTHONPATH, or installed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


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

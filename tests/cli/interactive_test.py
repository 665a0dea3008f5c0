"""The command at a terminal and under signals. CONVMILL names it."""

import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest

CONVMILL = os.environ["CONVMILL"]
SHAPES = str(Path(__file__).parents[2] / "examples/shapes/shapes.onnx")
ESCAPE = "\x1b["


def at_terminal(*words, **variables):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [CONVMILL, *words], stdout=theirs, stderr=theirs, env={"PATH": os.environ["PATH"], "TERM": "xterm"} | variables
    )
    os.close(theirs)
    text = b""
    with pytest.raises(OSError, match="Input/output error"):  # how a terminal says that it is closed
        while True:
            text += os.read(ours, 4096)
    os.close(ours)
    process.wait()
    return text.decode()


def piped(*words):
    return subprocess.run([CONVMILL, *words], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


def test_only_a_terminal_gets_progress_and_colour():
    words = ["verify", SHAPES, "--target", "c"]
    text = at_terminal(*words)
    assert "scheduling layer 1 of" in text
    assert f"building{ESCAPE}K" in text
    assert text.rpartition(f"\r{ESCAPE}K")[2].replace("\r", "") == piped(*words)
    assert ESCAPE not in at_terminal(*words, TERM="dumb")

    assert f"{ESCAPE}1;31merror:" in at_terminal("compil")
    assert ESCAPE not in at_terminal("compil", NO_COLOR="1") + piped("compil")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("cortex_m4", "cortex-m4"),
        ("M55", "cortex-m55"),
        ("cuda-sm90", "cuda-sm90a"),
        ("avx2", "x86-avx2"),
        ("gemini", "gemmini"),
        ("riscv", None),
    ],
)
def test_suggests_a_target(typed, meant):
    text = piped("show", SHAPES, "--stage=graph", "--target", typed)
    assert f"did you mean {meant}?" in text if meant else "did you mean" not in text
    assert "the targets are native, c," in text


def test_suggests_a_command():
    assert "did you mean bench?" in piped("bnech", SHAPES)
    assert "Commands:" in piped()


@pytest.mark.parametrize("command", [None, "compile", "run", "verify", "bench", "show", "tune"])
def test_each_example_in_the_help_parses(command):
    examples = [
        line.split()[1:]
        for line in piped(*filter(None, [command, "--help"])).splitlines()
        if line.startswith("  convmill ")
    ]
    assert examples
    for words in examples:
        assert "cannot read the file" in piped(*words)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_folder_and_no_child(tmp_path, number):
    compiler, scratch, started = tmp_path / "compiler", tmp_path / "scratch", tmp_path / "started"
    compiler.write_text(f"#!/bin/sh\nexec 3>{started}\nexec sleep 600\n")
    compiler.chmod(0o755)
    scratch.mkdir()
    os.mkfifo(started)
    process = subprocess.Popen(
        ["env", "--default-signal", f"CC={compiler}", f"TMPDIR={scratch}", CONVMILL, "verify", SHAPES],
        stderr=subprocess.PIPE,
    )
    with started.open() as child:
        assert any(scratch.iterdir())
        process.send_signal(number)
        assert child.read() == ""  # it ends when the child does
    assert (process.communicate()[1], process.returncode) == (b"", -number)
    assert not any(scratch.iterdir())

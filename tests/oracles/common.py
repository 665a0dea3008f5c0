"""Runs a model with convmill, and compares its outputs with those of an oracle."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

CONVMILL = os.environ.get("CONVMILL", str(Path(__file__).resolve().parents[2] / "build" / "convmill"))
TARGET = os.environ.get("TARGET", "native")


def run(name, model, inputs, *options):
    """The outputs of a model, given as the name and the bytes of its file."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / name).write_bytes(model)
        words = [CONVMILL, "run", folder / name, "--target", TARGET, "-o", folder, *options]
        for k, array in enumerate(inputs):
            np.save(folder / f"input{k}.npy", array)
            words += ["--input", folder / f"input{k}.npy"]
        if status := subprocess.run(words, check=False, stdout=subprocess.DEVNULL).returncode:
            sys.exit(status)
        return [np.load(folder / f"output{k}.npy") for k in range(len(list(folder.glob("output*.npy"))))]


def report(cases):
    """Takes each case's name, result, expected result and the steps by which integers may differ. Ends the program."""
    failed = 0
    for name, got, expected, steps in cases:
        if (got.shape, got.dtype) != (expected.shape, expected.dtype):
            fault = f"{got.dtype}{got.shape}, not {expected.dtype}{expected.shape}"
        else:
            errors = np.abs(got.astype(np.float64) - expected)
            allowed = 1e-4 * np.abs(expected).max() if got.dtype.kind == "f" else steps
            wrong = np.count_nonzero(~(errors <= allowed))
            fault = f"{wrong} of {got.size} differ, by up to {errors.max():.3g}" if wrong else None
        if fault:
            print(f"{name}: {fault}")
            failed += 1
    print(f"{len(cases) - failed} of {len(cases)} agree")
    sys.exit(1 if failed else 0)

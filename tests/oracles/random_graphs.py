"""Compiles random graphs of many layers, and compares their results with ONNX Runtime and LiteRT's reference kernels.

    random_graphs.py --convmill build/convmill --seed 1 --count 20 --targets c,x86-avx2,cortex-m4

Graph k of a seed is always the same, so `--first k --count 1` repeats it. Each has branches, residuals, shared operands
and odd sizes, and is compiled for one of the targets in turn, under random options. Integers must agree bit for bit,
and floats within 1e-4 of the largest magnitude. Host code runs twice on a dirty arena, and every buffer ends at a guard
page. A few dense layers are reported as a step off, where LiteRT 2.4 differs from TensorFlow 2.19, which we follow.
"""

import argparse
import collections
import json
import logging
import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from ai_edge_litert import interpreter as litert
from onnxruntime import quantization
from random_onnx import OnnxGraph
from random_tflite import TfliteGraph

KINDS = ("onnx", "onnx", "qdq", "int8", "int8", "int8", "uint8", "int16", "float32")
HOST = ("c", "x86-avx2", "x86-avx512")


def quantize(model, inputs, rng):
    """Has ONNX Runtime quantise the model in place."""

    class Reader(quantization.CalibrationDataReader):
        batches = iter([{f"in{k}": x for k, x in enumerate(inputs)}])

        def get_next(self):
            return next(self.batches, None)

    kinds, forms = quantization.QuantType, quantization.QuantFormat
    form, data = [
        (forms.QDQ, kinds.QInt8),
        (forms.QDQ, kinds.QUInt8),
        (forms.QOperator, kinds.QUInt8),
        (forms.QDQ, kinds.QInt16),
    ][rng.choice([0, 0, 1, 1, 2, 2, 3])]
    logging.disable(logging.WARNING)
    quantization.quantize_static(
        model, model, Reader(), form, per_channel=bool(rng.random() < 0.6), activation_type=data
    )


def reference(model, inputs):
    if model.suffix == ".onnx":
        settings = onnxruntime.SessionOptions()
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        settings.intra_op_num_threads, settings.log_severity_level = 1, 4
        session = onnxruntime.InferenceSession(str(model), settings)
        return session.run(None, {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=False)})
    runtime = litert.Interpreter(str(model), experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF)
    runtime.allocate_tensors()
    for port, x in zip(runtime.get_input_details(), inputs, strict=False):
        runtime.set_tensor(port["index"], x)
    runtime.invoke()
    return [runtime.get_tensor(port["index"]) for port in runtime.get_output_details()]


def expected_outputs(model, inputs, quantize_with=None):
    """The reference's outputs, or None if it refuses the model. It may abort, so it gets a process of its own."""
    file = model.with_suffix(".expected")
    file.unlink(missing_ok=True)
    if (child := os.fork()) == 0:
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            if quantize_with:
                quantize(model, inputs, quantize_with)
            file.write_bytes(pickle.dumps(reference(model, inputs)))
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    return pickle.loads(file.read_bytes()) if file.exists() else None


HARNESS = """#define _DEFAULT_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include "m.h"
static char *guarded(size_t size, size_t align) {
  size_t room = (size + align + 4095) / 4096 * 4096;
  char *base = mmap(0, room + 8192, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(base + 4096, room, PROT_READ | PROT_WRITE);
  return base + 4096 + (room - size) / align * align;
}
int main(void) {
  char *arena = guarded(M_ARENA_SIZE, M_ARENA_ALIGN);
  char *port[] = {%(ports)s};
  size_t size[] = {%(sizes)s}, inputs = %(inputs)d, count = sizeof size / sizeof *size;
  FILE *out = fopen("out.bin", "wb");
  for (int turn = 0; turn < 2; ++turn) {
    FILE *in = fopen("in.bin", "rb");
    memset(arena, turn ? 0x4b : 0xff, M_ARENA_SIZE);
    for (size_t k = inputs; k < count; ++k) memset(port[k], 0xff, size[k]);
    for (size_t k = 0; k < inputs; ++k) if (fread(port[k], 1, size[k], in) != size[k]) return 9;
    if (m_run(%(arguments)s, arena)) return 8;
    for (size_t k = inputs; k < count; ++k) fwrite(port[k], 1, size[k], out);
  }
  return fclose(out);
}
"""


class Failure(Exception):
    pass


def call(words, folder):
    try:
        done = subprocess.run(
            [str(w) for w in words],
            cwd=folder,
            capture_output=True,
            text=True,
            timeout=120,
            env={**os.environ, "OMP_WAIT_POLICY": "passive"},
        )
    except subprocess.TimeoutExpired:
        raise Failure(f"{Path(words[0]).name} took over 120 s") from None
    if done.returncode:
        raise Failure(f"{Path(words[0]).name} ended with {done.returncode}: {done.stderr.strip()[:400]}")


def run_on_host(folder, manifest, inputs, compiler):
    """The outputs of two runs."""
    ports = manifest["inputs"] + manifest["outputs"]
    types = [np.dtype(p["dtype"]) for p in ports]
    sizes = [int(np.prod(p["shape"])) * t.itemsize for p, t in zip(ports, types, strict=False)]
    places = [
        f"arena + {p['offset']}" if "offset" in p else f"guarded({s}, {t.itemsize})"
        for p, s, t in zip(ports, sizes, types, strict=False)
    ]
    arguments = ", ".join(f"(void *)port[{k}]" for k in range(len(ports)))
    (folder / "main.c").write_text(
        HARNESS % {"ports": ", ".join(places), "sizes": str(sizes)[1:-1], "inputs": len(inputs), "arguments": arguments}
    )
    (folder / "in.bin").write_bytes(b"".join(x.tobytes() for x in inputs))
    call(
        [
            compiler[0],
            *manifest["cflags"],
            *compiler[1:],
            "main.c",
            *manifest["sources"],
            *manifest["ldflags"],
            "-o",
            "main",
        ],
        folder,
    )
    call([folder / "main"], folder)
    with open(folder / "out.bin", "rb") as file:
        return [
            [
                np.frombuffer(file.read(s), t).reshape(p["shape"])
                for p, s, t in list(zip(ports, sizes, types, strict=False))[len(inputs) :]
            ]
            for _ in range(2)
        ]


def compare(got, expected, unquantized):
    for k, (a, b) in enumerate(zip(got, expected, strict=True)):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            raise Failure(f"output {k} is {a.dtype}{a.shape}, not {b.dtype}{b.shape}")
        if unquantized:  # rounding differs by design, so ask only for what quantising itself costs, and a step
            ours, theirs = (np.sqrt(np.mean(np.square(a_or_c - b))) for a_or_c in (a, unquantized[k]))
            if not ours <= 2 * theirs + np.abs(b).max() / 100:
                raise Failure(
                    f"output {k} is {ours:.3g} (rms) from ONNX Runtime's, which is {theirs:.3g} from the float model's"
                )
            continue
        allowed = 1e-4 * max(np.abs(b).max(), 1) if b.dtype.kind == "f" else 0
        wrong = np.argwhere(~(np.abs(a.astype(np.float64) - b) <= allowed))
        if len(wrong):
            at = tuple(wrong[0].tolist())
            raise Failure(f"output {k}: {len(wrong)} of {b.size} differ; at {at} got {a[at]}, expected {b[at]}")


def check(settings, model, inputs, expected, unquantized, target, options, tally):
    folder = model.parent / target
    common = [model, "--target", target, "-o", folder]
    if "--max-ram" in options:  # somewhere between the least and what the quickest plan takes
        at = options.index("--max-ram") + 1
        call([settings.convmill, "compile", *common, *options[: at - 1]], model.parent)
        manifest = json.loads((folder / "m.json").read_text())
        options[at] = max(int((manifest["arena_bytes"] + manifest.get("stack_bytes", 0)) * options[at]), 1)
        try:
            call([settings.convmill, "compile", *common, *options], model.parent)
        except Failure as refusal:
            if not (least := re.search(r"smallest needs ([\d,]+)", str(refusal))):
                raise
            options[at] = int(least[1].replace(",", ""))
            call([settings.convmill, "compile", *common, *options], model.parent)
    else:
        call([settings.convmill, "compile", *common, *options], model.parent)
    manifest = json.loads((folder / "m.json").read_text())
    tally["with chains"] += any("bands" in layer for layer in manifest["layers"])
    if "--max-ram" in options and manifest["arena_bytes"] + manifest.get("stack_bytes", 0) > options[at]:
        raise Failure(f"the arena has {manifest['arena_bytes']} bytes, over the limit")
    if target in HOST:
        runs = run_on_host(folder, manifest, inputs, settings.cc.split())
    else:
        for k, x in enumerate(inputs):
            np.save(folder / f"input{k}.npy", x)
        call(
            [settings.convmill, "run", *common, *options, *(f"--input=input{k}.npy" for k in range(len(inputs)))],
            folder,
        )
        runs = [[np.load(folder / f"output{k}.npy") for k in range(len(expected))]]
    for got in runs:
        compare(got, expected, unquantized)


def random_options(rng, target):
    if rng.random() < 0.35:
        return []
    options = ["--io", "arena"] if rng.random() < 0.4 and not target.startswith("cuda") else []
    if target.startswith("x86") and rng.random() < 0.35:
        options += ["--threads", int(rng.choice([2, 3, 5]))]
    if target.startswith("x86") and rng.random() < 0.25:
        options += ["--tile", int(rng.integers(1, 12))]
    plans = [
        [],
        ["--optimize", "flash"],
        ["--optimize", "ram"],
        ["--optimize", "ram"],
        ["--max-ram", rng.uniform(0.4, 0.95)],
    ]
    return options + plans[rng.integers(len(plans))]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--convmill", required=True, type=lambda path: Path(shutil.which(path) or path).resolve())
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--first", type=int, default=0, help="the number of the first graph")
    parser.add_argument("--targets", default="c,x86-avx2")
    parser.add_argument("--every-target", action="store_true")
    parser.add_argument(
        "--kinds",
        default=",".join(KINDS),
        help="onnx (float32), qdq (that, quantised by ONNX Runtime), or a TFLite type",
    )
    parser.add_argument(
        "--cc", default="cc", help="the host's compiler, and flags to follow the manifest's; 'cc -O0' is quicker"
    )
    parser.add_argument("--keep", type=Path, help="a folder for the graphs that fail")
    settings = parser.parse_args()
    targets, kinds, tally = settings.targets.split(","), settings.kinds.split(","), collections.Counter(failed=0)
    for k in range(settings.first, settings.first + settings.count):
        rng = np.random.default_rng([settings.seed, k])
        chosen = targets if settings.every_target else [targets[k % len(targets)]]
        kind, on_host = kinds[rng.integers(len(kinds))], set(chosen) <= set(HOST)
        graph = OnnxGraph(rng, on_host) if kind in ("onnx", "qdq") else TfliteGraph(kind, rng, on_host)
        with tempfile.TemporaryDirectory() as scratch:
            model, inputs = graph.write(Path(scratch))
            expected, unquantized = expected_outputs(model, inputs), None
            if kind == "qdq" and expected:
                expected, unquantized = expected_outputs(model, inputs, rng), expected
            if expected is None:
                tally["refused by the reference"] += 1
                continue
            for target in chosen:
                options = random_options(rng, target)
                tally["tried"] += 1
                try:
                    check(settings, model, inputs, expected, unquantized, target, options, tally)
                except Failure as failure:
                    tally["failed"] += 1
                    about = ["graph", k, "of seed", settings.seed, kind, graph.style, target, *options]
                    print("FAIL", *about, f"\n  {failure}\n ", *graph.story, flush=True)
                    if settings.keep:
                        shutil.copytree(scratch, settings.keep / f"{settings.seed}-{k}", dirs_exist_ok=True)
    print(", ".join(f"{count} {what}" for what, count in tally.items()))
    return 1 if tally["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())

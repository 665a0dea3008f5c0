#!/usr/bin/env python3
"""Times models in Node: the wasm-simd target beside the c target, built by clang with -O3 -msimd128."""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

# Both take turns in one process, on the same input, and each keeps its least time.
TIMER = """
import {readFileSync} from 'node:fs';
const sides = process.argv.slice(1).map((folder) => {
  const manifest = JSON.parse(readFileSync(`${folder}/net.json`));
  const code = new WebAssembly.Instance(new WebAssembly.Module(readFileSync(`${folder}/net.wasm`))).exports;
  const arena = Math.ceil(code.__heap_base.value / 64) * 64;
  code.memory.grow(Math.ceil(manifest.arena_bytes / 65536) + 1);
  const inputs = manifest.inputs.map(({dtype, offset, shape}) => {
    const type = dtype === 'float32' ? Float32Array : Int8Array;
    const values = type.from({length: shape.reduce((a, b) => a * b, 1)}, (_, k) => Math.sin(k * k) * 100);
    return () => new type(code.memory.buffer, arena + offset, values.length).set(values);
  });
  const pointers = [...manifest.inputs, ...manifest.outputs].map((tensor) => arena + tensor.offset);
  return {inputs, run: () => code.net_run(...pointers, arena), least: Infinity};
});
for (const end = performance.now() + 1500; performance.now() < end;) {
  for (const side of sides) {
    side.inputs.forEach((fill) => fill());
    const start = performance.now();
    if (side.run() !== 0) throw new Error('the run failed');
    side.least = Math.min(side.least, performance.now() - start);
  }
}
console.log(JSON.stringify(sides.map((side) => side.least)));
"""


def build(convmill: Path, model: Path, target: str, folder: Path) -> Path:
    command = [convmill, "compile", model, f"--target={target}", "--name=net", "--io=arena", "-o", folder]
    subprocess.run([str(word) for word in command], check=True, stdout=subprocess.DEVNULL)
    sources = json.loads((folder / "net.json").read_text())["sources"]
    flags = ["-O3" if target == "c" else "-O2", "--target=wasm32-wasi", "-msimd128", "-mbulk-memory", "-nostartfiles"]
    exports = "-Wl,--no-entry,--export=net_run,--export=__heap_base"
    subprocess.run(["clang", *flags, exports, *sources, "-o", "net.wasm"], cwd=folder, check=True)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--convmill", type=Path, default=Path("build/convmill"))
    args = parser.parse_args()
    ratios = []
    print("| model | wasm-simd, ms | c, ms | ratio |\n| --- | --- | --- | --- |")
    for model in args.models:
        with tempfile.TemporaryDirectory() as folder:
            sides = [build(args.convmill, model, target, Path(folder, target)) for target in ("wasm-simd", "c")]
            node = ["node", "--no-liftoff", "--input-type=module", "-e", TIMER, *map(str, sides)]
            ours, plain = json.loads(subprocess.check_output(node))
        ratios.append(plain / ours)
        name = model.parent.name if model.stem == "model" else model.stem
        print(f"| {name} | {ours:.3g} | {plain:.3g} | {ratios[-1]:.2f} |", flush=True)
    print(f"| geometric mean | | | {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main()

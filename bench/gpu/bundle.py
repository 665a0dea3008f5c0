"""Checks every CUDA target that this machine's GPU can run, and times the best of them beside cuDNN."""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import onnx

import models
from results import compare_probes, describe, problems
from supervisor import Failure, Record, call, supervise

HERE = Path(__file__).resolve().parent
CONVMILL = HERE / "convmill"
PRECISIONS = {"cuda-sm75": ["float16"]} | {
    target: ["float16", "bfloat16", "tf32"] for target in ("cuda-sm80", "cuda-sm90a", "cuda-sm100a")
}


def targets_for(capability: int) -> list[str]:
    """The best comes last."""
    fits = {"75": capability >= 75, "80": capability >= 80, "90a": capability == 90, "100a": capability == 100}
    return [f"cuda-sm{architecture}" for architecture, fit in fits.items() if fit]


class Bundle:
    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self.options, self.work, self.start = options, work, time.monotonic()
        self.worker = [sys.executable, HERE / ("time_on_emulator.py" if options.dry_run else "time_on_gpu.py")]
        described = call([*self.worker, "--describe"], self.after(1))
        machine = json.loads(next(line for line in described.splitlines() if line.startswith("{")))
        self.targets = targets_for(machine["capability"])
        if not self.targets:
            raise Failure(f"no target runs on {machine['name']}")
        machine["nvcc"] = call(["nvcc", "--version"], self.after(1)).splitlines()[-1]
        self.report: Record = {"format": 1, "machine": machine, "target": self.targets[-1], "checks": {}, "jobs": []}

    def after(self, share: float) -> float:
        """When this share of the time will have passed."""
        return float(self.start + share * self.options.seconds)

    def verify(self, name: str, *words: object) -> None:
        self.report["checks"][name] = "not finished"
        try:
            said = call(words, self.after(0.4))
            is_elsewhere = "emulator" in said and not self.options.dry_run
            self.report["checks"][name] = "ran on the emulator instead" if is_elsewhere else "ok"
        except Failure as failure:
            is_absent = words[0] == "compute-sanitizer" and (
                not shutil.which("compute-sanitizer") or "not supported" in failure.output
            )
            self.report["checks"][name] = f"not run: {failure}" if is_absent else str(failure)

    def checks(self) -> list[Callable[[], None]]:
        floats, integers = self.work / "floats.onnx", self.work / "integers.onnx"
        onnx.save(models.float_check(), floats)
        onnx.save(models.int8_check(*((9, 7) if self.options.dry_run else (101, 93))), integers)
        commands: dict[str, list[object]] = {}
        for target in self.targets:
            for precision in PRECISIONS[target]:
                commands[f"{target} {precision}"] = [
                    CONVMILL,
                    "verify",
                    floats,
                    "--target",
                    target,
                    "--precision",
                    precision,
                ]
            commands[f"{target} int8"] = [CONVMILL, "verify", integers, "--target", target]
            sanitizer = ["compute-sanitizer", "--target-processes=all", "--error-exitcode=1"]
            commands[f"{target} under compute-sanitizer"] = [*sanitizer, *commands[f"{target} float16"]]
        names = ["cuda-sm80 int8"] if self.options.dry_run else list(commands)
        return [partial(self.verify, name, *commands[name]) for name in names]

    def probe(self) -> None:
        """Leaves both answers in the output folder. In a dry run the emulator's stands for the device's."""
        source, program, answers = HERE / "probes.cu", self.work / "probes", []
        self.report["checks"]["probes ran"] = "ok"
        self.verify("probes assemble", "nvcc", "-gencode=arch=compute_90a,code=sm_90a", source, "-o", program)
        commands: dict[str, list[object]] = {"emulator": [HERE / "emulate", source, "90a"]}
        for name, words in (commands | ({} if self.options.dry_run else {"device": [program]})).items():
            try:
                answers.append(call(words, self.after(0.4)))
            except Failure as failure:
                answers.append(failure.output)
                self.report["checks"]["probes ran"] = f"on the {name}: {failure}"
            (self.options.out / f"probes-{name}.txt").write_text(answers[-1])
        self.report["probes"] = compare_probes(answers[-1], answers[0])

    def build(self, job: Record, make: Callable[[], onnx.ModelProto]) -> None:
        """Makes a shared library of each tile choice that differs from those before it."""
        if time.monotonic() > self.after(0.45):
            return
        onnx.save(make(), job["model"])
        toolkit = Path(shutil.which("nvcc") or "").resolve().parents[1]
        sources = set()
        for tile in range(self.options.tiles if job["is_layer"] else 1):
            folder = Path(f"{job['model']}-{tile}")
            try:
                options = ["--target", job["target"], "--tile", tile, "--name", "net", "-o", folder]
                call([CONVMILL, "compile", job["model"], *options], self.after(0.5))
                manifest, source = json.loads((folder / "net.json").read_text()), (folder / "net.cu").read_text()
                if source in sources:
                    continue
                sources.add(source)
                shared = [
                    "--shared",
                    "-Xcompiler=-fPIC",
                    "--cudart=shared",
                    f"-Xlinker=-rpath={toolkit}/lib64",
                    "-o",
                    "net.so",
                ]
                call(
                    ["nvcc", *manifest["cflags"], *manifest["sources"], *manifest["ldflags"], *shared],
                    self.after(0.5),
                    folder,
                )
                job["tiles"][str(tile)] = str(folder)
            except Failure as failure:
                if time.monotonic() < self.after(0.5):
                    job["failures"][f"tile {tile}"] = str(failure)

    def builds(self) -> list[Callable[[], None]]:
        """What matters most comes first, in case time runs out."""
        rows = models.layer_rows(HERE / "conv-layers.csv")
        makers = {"resnet50": models.resnet50} | {name: partial(models.layer, row) for name, row in rows.items()}
        names = [name for name in makers if not self.options.only or name in self.options.only]
        if unknown := set(self.options.only or []) - set(names):
            raise Failure(f"conv-layers.csv has no {', '.join(sorted(unknown))}")
        cases = [(name, batch) for name in names for batch in self.options.batches]
        cases.sort(key=lambda case: (not case[0].startswith(("resnet_", "resnet50")), case[0] in rows, -case[1]))
        tasks: list[Callable[[], None]] = []
        for name, batch in cases:
            job = {"name": name, "batch": batch, "is_layer": name in rows, "target": self.targets[-1]}
            job |= {"model": str(self.work / f"{name}-{batch}.onnx"), "tiles": {}, "failures": {}}
            self.report["jobs"].append(job)
            tasks.append(partial(self.build, job, partial(makers[name], batch)))
        return tasks

    def run(self) -> None:
        tasks = self.checks() + [self.probe] * ("cuda-sm90a" in self.targets) + self.builds()
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            for task in [pool.submit(task) for task in tasks]:
                task.result()
        for job in self.report["jobs"]:
            job["skipped"] = not job["tiles"] and not job["failures"]
        jobs = [job for job in self.report["jobs"] if job["tiles"]]
        supervise(self.worker, jobs, self.after(0.98), patience=90, log=self.options.out / "worker.log")
        if shutil.which("nvidia-smi"):
            query = "--query-gpu=driver_version,clocks.sm,clocks.max.sm,clocks.mem,power.limit"
            self.report["machine"]["state"] = call(["nvidia-smi", query, "--format=csv"], time.monotonic() + 8)


def main() -> int:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results"), help="the folder for results.json and the logs")
    parser.add_argument("--seconds", type=float, default=450, help="what has not been timed by then is skipped")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="rows of conv-layers.csv, or resnet50")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--tiles", type=int, default=3, help="how many of the cost model's choices to try")
    parser.add_argument("--dry-run", action="store_true", help="try the script on the emulator, with one small layer")
    if parser.parse_args().dry_run:
        parser.set_defaults(only=["resnet8_8_64"], batches=[1], tiles=1)
        os.environ["CONVMILL_EMULATE"] = "1"
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work:
        bundle = Bundle(options, Path(work))
        try:
            bundle.run()
        finally:
            (options.out / "results.json").write_text(json.dumps(bundle.report, indent=1) + "\n")
    print(describe(bundle.report))
    return 1 if problems(bundle.report) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as failure:
        sys.exit(f"run: {failure}")

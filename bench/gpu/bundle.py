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
from checks import CONVMILL, HERE, Checks, Task
from results import RESNET, describe, problems
from supervisor import Failure, Record, call, supervise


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

    def build(self, job: Record, make: Callable[[], onnx.ModelProto], deadline: float) -> None:
        """Makes a shared library of each tile choice that differs from those before it."""
        if time.monotonic() > deadline:
            return
        onnx.save(make(), job["model"])
        toolkit = Path(shutil.which("nvcc") or "").resolve().parents[1]
        shared = ["--shared", "-Xcompiler=-fPIC", "--cudart=shared", f"-Xlinker=-rpath={toolkit}/lib64", "-o", "net.so"]
        sources = set()
        for tile in range(self.options.tiles if job["is_layer"] else 1):
            folder = Path(f"{job['model']}-{tile}")
            try:
                options = ["--target", job["target"], "--tile", tile, "--name", "net", "-o", folder]
                call([CONVMILL, "compile", job["model"], *options], deadline)
                manifest, source = json.loads((folder / "net.json").read_text()), (folder / "net.cu").read_text()
                if source in sources:
                    continue
                sources.add(source)
                call(
                    ["nvcc", *manifest["cflags"], *manifest["sources"], *manifest["ldflags"], *shared], deadline, folder
                )
                job["tiles"][f"tile {tile}"] = str(folder)
            except Failure as failure:
                if time.monotonic() < deadline:
                    job["failures"][f"tile {tile}"] = str(failure)

    def stage(
        self, checks: list[Task], makers: dict[str, Callable[[int], onnx.ModelProto]], share: float
    ) -> list[Record]:
        """Checks and builds side by side, for at most half of the time up to `share`, and then times what was built."""
        jobs: list[Record] = []
        builds: list[Task] = []
        for batch in sorted(self.options.batches, reverse=True):
            for name, make in makers.items():
                is_layer = name not in models.NETWORKS
                job = {"name": name, "batch": batch, "is_layer": is_layer, "target": self.targets[-1], "tiles": {}}
                job |= {"model": str(self.work / f"{name}-{batch}.onnx"), "failures": {}}
                job["rivals"] = ["fused", "unfused", "bare"] if is_layer else ["mixed", "bare"]
                jobs.append(job)
                builds.append(partial(self.build, job, partial(make, batch)))
        self.report["jobs"] += jobs
        halfway = (time.monotonic() + self.after(share)) / 2
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            for task in [pool.submit(task, halfway) for task in [*checks, *builds]]:
                task.result()
        self.save()
        self.measure([job for job in jobs if job["tiles"]], share, patience=90)
        return jobs

    def measure(self, jobs: list[Record], share: float, patience: float) -> None:
        supervise(self.worker, jobs, self.after(share), patience, self.options.out / "worker.log")
        self.save()

    def save(self) -> None:
        (self.options.out / "results.json").write_text(json.dumps(self.report, indent=1) + "\n")

    def run(self) -> None:
        """What matters most comes first, in case time runs out."""
        makers = models.NETWORKS | models.layers(HERE / "conv-layers.csv")
        if unknown := set(self.options.only or []) - set(makers):
            raise Failure(f"conv-layers.csv has no {', '.join(sorted(unknown))}")
        makers = {name: make for name, make in makers.items() if name in (self.options.only or makers)}
        whole = {name: makers.pop(name) for name in list(makers) if name in models.NETWORKS}
        its_layers = {name: makers.pop(name) for name in list(makers) if name.startswith(RESNET)}
        checks = Checks(self.report, self.targets, self.work, self.options.out, self.options.dry_run)

        networks = self.stage(checks.first(), whole, 0.5)
        print(f"After {time.monotonic() - self.start:.0f} seconds:\n{describe(self.report)}\n", flush=True)
        self.stage(checks.rest(), its_layers, 0.8)
        if self.report["machine"].get("has_tensorrt"):
            # These share their times and failures with the jobs, and leave `is_complete` to speak of cuDNN.
            again = [job | {"rivals": ["TensorRT"]} for job in networks if "warm" in job]
            self.measure(again, 0.9, patience=self.options.seconds)
        self.stage([], makers, 0.98)
        if shutil.which("nvidia-smi"):
            query = "--query-gpu=driver_version,clocks.sm,clocks.max.sm,clocks.mem,power.limit"
            self.report["machine"]["state"] = call(["nvidia-smi", query, "--format=csv"], time.monotonic() + 8)


def main() -> int:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results"), help="the folder for results.json and the logs")
    parser.add_argument("--seconds", type=float, default=450, help="what has not been timed by then is skipped")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="rows of the table, such as resnet50")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--tiles", type=int, default=3, help="how many of the cost model's choices to try")
    parser.add_argument("--dry-run", action="store_true", help="try the script on the emulator, with one small layer")
    if parser.parse_args().dry_run:
        parser.set_defaults(only=["resnet50_7_512_2048+residual"], batches=[1], tiles=1, seconds=1800)
        os.environ["CONVMILL_EMULATE"] = "1"
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work:
        bundle = Bundle(options, Path(work))
        try:
            bundle.run()
        finally:
            bundle.save()
    print(describe(bundle.report))
    return 1 if problems(bundle.report) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as failure:
        sys.exit(f"run: {failure}")

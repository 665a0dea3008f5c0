"""Usage: bundle_test.py BUILD_FOLDER. Installs the GPU bundle, and runs it on the emulator."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[2] / "bench/gpu"
BUILD = sys.argv.pop(1)
sys.path.insert(0, str(SOURCES))
sys.dont_write_bytecode = True

from results import compare_probes, ratio  # noqa: E402
from supervisor import Failure, call, supervise  # noqa: E402

WORKER = f"""
import os, sys, time
sys.path.insert(0, {str(SOURCES)!r})
from supervisor import serve

def measure(job, running):
    print("noise")
    for tile, behaviour in job["tiles"].items():
        running(tile)
        if behaviour == "crash": os._exit(1)
        if behaviour == "hang": time.sleep(600)
    running(None)
    if job["name"] == "rival fails": raise RuntimeError
    return dict(timed=list(job["tiles"]))

serve(measure)
"""


class Parts(unittest.TestCase):
    def test_a_bad_kernel_loses_only_its_own_result(self):
        tiles = {
            "bad tiles": {"0": "crash", "1": "fine", "2": "hang"},
            "rival fails": {"0": "fine"},
            "last": {"0": "fine"},
        }
        jobs = [{"name": name, "tiles": given, "failures": {}} for name, given in tiles.items()]
        with tempfile.TemporaryDirectory() as folder:
            supervise([sys.executable, "-B", "-c", WORKER], jobs, time.monotonic() + 100, 4, Path(folder, "log"))
        self.assertEqual([job.get("timed") for job in jobs], [["1"], None, ["0"]])
        self.assertEqual(jobs[0]["failures"], {"tile 0": "crashed; see log", "tile 2": "hung; see log"})
        self.assertEqual(list(jobs[1]["failures"]), ["rival"])

    def test_a_command_is_stopped_at_the_deadline(self):
        with self.assertRaisesRegex(Failure, "lack of time"):
            call(["sleep", 600], time.monotonic() + 0.1)

    def test_the_ratio_takes_the_best_whole_layer_on_each_side(self):
        times = {"tile 0": 5, "tile 1": 4, "fused": 9, "unfused": 6, "bare": 1}
        self.assertEqual(ratio({"warm": {name: {"median_us": us} for name, us in times.items()}}, "warm"), 1.5)

    def test_probes_that_differ_or_are_missing_are_named(self):
        found = compare_probes("a: 1\nb: 2\n~c: 1 2.000001\n~d: 1 nan", "a: 1\nb: 3\n~c: 1 2\n~d: 1 2\ne: 5")
        self.assertEqual(found["different"], ["b", "~d", "e"])


@unittest.skipUnless(shutil.which("nvcc") and importlib.util.find_spec("onnx"), "it needs nvcc and onnx")
class DryRun(unittest.TestCase):
    def test_the_installed_bundle_runs(self):
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary, "a bundle")
            install = ["cmake", "--install", BUILD, "--component", "gpu-bundle", "--strip", "--prefix", folder]
            subprocess.run(install, check=True, stdout=subprocess.DEVNULL)
            self.assertLess(sum(file.lstat().st_size for file in folder.iterdir()), 40e6)
            libraries = subprocess.check_output(["ldd", folder / "convmill"], text=True)
            for line in libraries.splitlines():
                self.assertEqual(str(folder) in line, "libfmt" in line or "libminizip" in line, line)
            environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
            subprocess.run([folder / "run", "--dry-run"], check=True, cwd=temporary, env=environment)
            report = json.loads(Path(temporary, "results/results.json").read_text())
            probes = Path(temporary, "results/probes-emulator.txt").read_text()
        self.assertEqual(set(report["checks"].values()), {"ok"})
        self.assertIn("tile 0", report["jobs"][0]["warm"])
        answers = [line.split(":")[1] for line in probes.splitlines() if "encoder" in line]
        self.assertEqual(set(answers), {" 0 1"}, "each limit accepts its last good value and refuses the next")


if __name__ == "__main__":
    unittest.main(verbosity=2)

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

from results import compare_probes, means, problems, ratio, table_row  # noqa: E402
from supervisor import Failure, call, supervise  # noqa: E402

WORKER = f"""
import os, sys, time
sys.path.insert(0, {str(SOURCES)!r})
from contest import contest
from supervisor import serve

class Staged:
    rounds, caches = 3, ["warm"]
    def __init__(self, job):
        print("noise")
        self.acts = job["acts"]
    def contender(self, name):
        act = self.acts[name]
        if act == "crash": os._exit(1)
        if act == "hang": time.sleep(600)
        if act == "refuse": raise RuntimeError("no engine")
        return act
    def error_of(self, act): return 1 if act == "wrong" else 0
    def timer(self, act, cache): return lambda: act
    def synchronize(self): pass

serve(lambda job, tell: contest(job, tell, Staged(job)))
"""


def contested(*all_acts, seconds=100, patience=3):
    """Each act is a time, or a way to fail."""
    jobs = [
        {"name": "conv", "batch": 1, "is_layer": True, "acts": acts, "failures": {}}
        | {"tiles": [name for name in acts if "tile" in name], "rivals": [name for name in acts if "tile" not in name]}
        for acts in all_acts
    ]
    with tempfile.TemporaryDirectory() as folder:
        supervise([sys.executable, "-B", "-c", WORKER], jobs, time.monotonic() + seconds, patience, Path(folder, "log"))
    return jobs


class Parts(unittest.TestCase):
    def test_a_failure_loses_only_its_own_time_and_is_marked(self):
        ours, theirs, neither = jobs = contested(
            {"tile 0": 4, "tile 1": "crash", "tile 2": "wrong", "fused": 8},
            {"tile 0": 2, "fused": "hang", "unfused": 20, "bare": "refuse"},
            {"tile 0": 5, "tile 1": 4, "fused": 9, "unfused": 2.5, "bare": 1},
        )
        self.assertEqual(ours["failures"]["tile 1"], "crashed; see log")
        self.assertIn("off by 1", ours["failures"]["tile 2"])
        self.assertEqual(theirs["failures"], {"fused": "hung; see log", "bare": "RuntimeError: no engine"})
        self.assertEqual([ratio(job, "warm") for job in jobs], [2, 10, 0.5], "our default tile, and their best form")
        self.assertTrue(table_row(theirs).endswith("cuDNN fused failed"))
        self.assertTrue(table_row(neither).endswith("0.50"))
        self.assertEqual(means(jobs), ["batch 1, 2 of 3 layers: geometric mean 1.00, 1 lost"])
        self.assertEqual(len(problems({"checks": {}, "jobs": jobs})), 2)

    def test_our_time_is_kept_when_a_rival_takes_all_that_is_left(self):
        [job] = contested({"tile 0": 4, "fused": "hang"}, seconds=3, patience=100)
        self.assertEqual(job["warm"]["tile 0"]["median_us"], 4)
        self.assertTrue(table_row(job).endswith("not finished"))

    def test_a_command_is_stopped_at_the_deadline(self):
        with self.assertRaisesRegex(Failure, "lack of time"):
            call(["sleep", 600], time.monotonic() + 0.1)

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
            self.assertLess(sum(file.lstat().st_size for file in folder.rglob("*")), 40e6)
            libraries = subprocess.check_output(["ldd", folder / "convmill"], text=True)
            for line in libraries.splitlines():
                self.assertEqual(str(folder) in line, "libfmt" in line or "libminizip" in line, line)
            path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
            environment = os.environ | {"PATH": path, "CONVMILL_CACHE": str(Path(temporary, "cache"))}
            subprocess.run([folder / "run", "--dry-run"], check=True, cwd=temporary, env=environment)
            report = json.loads(Path(temporary, "results/results.json").read_text())
            probes = Path(temporary, "results/probes-emulator.txt").read_text()
        if not list(Path(BUILD).glob("python/convmill/_core*.so")):
            del report["checks"]["conv2d from Python"]
        self.assertEqual(set(report["checks"].values()), {"ok"})
        self.assertIn("conv2d from C++", report["checks"])
        self.assertIn("tile 0", report["jobs"][0]["warm"])
        answers = [line.split(":")[1] for line in probes.splitlines() if "encoder" in line]
        self.assertEqual(set(answers), {" 0 1"}, "each limit accepts its last good value and refuses the next")


if __name__ == "__main__":
    unittest.main(verbosity=2)

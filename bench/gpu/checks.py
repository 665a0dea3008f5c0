"""What the bundle checks, apart from the results that it times."""

import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnx

import models
from results import compare_probes
from supervisor import Failure, Record, call

HERE = Path(__file__).resolve().parent
CONVMILL = HERE / "convmill"
PRECISIONS = {"cuda-sm75": ["float16"]} | {
    target: ["float16", "bfloat16", "tf32"] for target in ("cuda-sm80", "cuda-sm90a", "cuda-sm100a")
}
Task = Callable[[float], None]  # It is given its deadline.


class Checks:
    def __init__(self, report: Record, targets: list[str], work: Path, out: Path, is_dry: bool) -> None:
        self.report, self.targets, self.work, self.out, self.is_dry = report, targets, work, out, is_dry
        self.floats, self.integers = work / "floats.onnx", work / "integers.onnx"
        onnx.save(models.float_check(), self.floats)
        onnx.save(models.int8_check(*((9, 7) if is_dry else (101, 93))), self.integers)

    def first(self) -> list[Task]:
        """Whether the card's best target works at all, by each way to reach it."""
        name, words = next(iter(self.verifications(self.targets[-1]).items()))
        tasks = [self.task(name, *words), self.task("conv2d from Python", *self.python()), self.conv2d]
        return tasks + [self.probe] * ("cuda-sm90a" in self.targets)

    def rest(self) -> list[Task]:
        commands = [entry for target in reversed(self.targets) for entry in self.verifications(target).items()]
        return [] if self.is_dry else [self.task(name, *words) for name, words in commands[1:]]

    def verifications(self, target: str) -> dict[str, list[object]]:
        verify: list[object] = [CONVMILL, "verify", "--target", target]
        commands = {f"{target} {kind}": [*verify, self.floats, "--precision", kind] for kind in PRECISIONS[target]}
        sanitizer = ["compute-sanitizer", "--target-processes=all", "--error-exitcode=1"]
        commands[f"{target} under compute-sanitizer"] = [*sanitizer, *commands[f"{target} float16"]]
        integers = {f"{target} int8": [*verify, self.integers]}
        return integers if self.is_dry else commands | integers

    def python(self) -> list[object]:
        return [sys.executable, HERE / "check_python.py", *["--emulated"] * self.is_dry]

    def task(self, name: str, *words: object) -> Task:
        return partial(self.run, name, words)

    def run(self, name: str, words: tuple[object, ...], deadline: float) -> None:
        self.report["checks"][name] = "not finished"
        try:
            said = call(words, deadline)
            verdicts = [line for line in said.splitlines() if line.startswith(("ok: ", "not run: "))]
            is_elsewhere = "emulator" in said and not self.is_dry
            self.report["checks"][name] = "ran on the emulator instead" if is_elsewhere else [*verdicts, "ok"][0]
        except Failure as failure:
            is_absent = words[0] == "compute-sanitizer" and (
                not shutil.which("compute-sanitizer") or "not supported" in failure.output
            )
            self.report["checks"][name] = f"not run: {failure}" if is_absent else str(failure)

    def conv2d(self, deadline: float) -> None:
        """The example, with its residual and its epilogue, must print on the card what it does on the emulator."""
        if self.targets == ["cuda-sm75"]:
            self.report["checks"]["conv2d from C++"] = "not run: the example needs tf32"
            return
        try:
            emulated = call([HERE / "conv2d", 90], deadline)
            got = emulated if self.is_dry else call([HERE / "conv2d"], deadline)
            is_same = got.splitlines()[1:] == emulated.splitlines()[1:]
            self.report["checks"]["conv2d from C++"] = "ok" if is_same else f"it printed {got}"
        except Failure as failure:
            self.report["checks"]["conv2d from C++"] = str(failure)

    def probe(self, deadline: float) -> None:
        """Leaves both answers in the output folder. In a dry run the emulator's stands for the device's."""
        source, program, answers = HERE / "probes.cu", self.work / "probes", []
        self.report["checks"]["probes ran"] = "ok"
        self.run("probes assemble", ("nvcc", "-gencode=arch=compute_90a,code=sm_90a", source, "-o", program), deadline)
        commands: dict[str, list[object]] = {"emulator": [HERE / "emulate", source, "90a"]}
        for name, words in (commands | ({} if self.is_dry else {"device": [program]})).items():
            try:
                answers.append(call(words, deadline))
            except Failure as failure:
                answers.append(failure.output)
                self.report["checks"]["probes ran"] = f"on the {name}: {failure}"
            (self.out / f"probes-{name}.txt").write_text(answers[-1])
        self.report["probes"] = compare_probes(answers[-1], answers[0])

"""Runs commands and timing jobs so that a crash or a hang costs only its own result."""

import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

Record = dict[str, Any]


class Failure(Exception):
    """A command failed. `output` is all that it printed."""

    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(f"{reason}: {' '.join(output.split())[-400:]}" if output else reason)
        self.output = output


@contextmanager
def started(words: Sequence[object], **options: Any) -> Iterator[subprocess.Popen[str]]:
    """A process that is killed at the end, with all of its children."""
    process = subprocess.Popen(
        [str(word) for word in words], text=True, errors="replace", start_new_session=True, **options
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def call(words: Sequence[object], deadline: float, folder: Path | None = None) -> str:
    """Gives what a command printed. `deadline` is on the clock of `time.monotonic`."""
    if time.monotonic() >= deadline:
        raise Failure("skipped for lack of time")
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            with started(words, cwd=folder, stdout=log, stderr=log) as process:
                status = process.wait(deadline - time.monotonic())
            reason = f"status {status}" if status else ""
        except subprocess.TimeoutExpired:
            reason = "stopped for lack of time"
        except OSError as error:
            reason = str(error)
        log.seek(0)
        if reason:
            raise Failure(reason, log.read())
        return log.read()


def serve(measure: Callable[[Record, Callable[[str | None], None]], Record]) -> None:
    """A worker's loop. `measure` takes a job, and a function to tell which tile it is about to run, if any."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Libraries may print.
    for line in sys.stdin:
        result = measure(json.loads(line), lambda tile: print(json.dumps({"running": tile}), file=replies))
        print(json.dumps({"result": result}), file=replies)


def forward(lines: IO[str], replies: queue.Queue[Record]) -> None:
    with lines:
        for line in lines:
            replies.put(json.loads(line))
    replies.put({"failure": "crashed"})


def supervise(worker: Sequence[object], jobs: list[Record], deadline: float, patience: float, log: Path) -> None:
    """Has a worker add its results to each job. When it crashes or falls silent, a new one goes on without the tile
    that was running, or else without the job."""
    waiting = list(jobs)
    while waiting and time.monotonic() < deadline:
        with (
            log.open("a") as errors,
            started(worker, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors) as process,
        ):
            assert process.stdin and process.stdout
            replies: queue.Queue[Record] = queue.Queue()
            threading.Thread(target=forward, args=(process.stdout, replies), daemon=True).start()
            while waiting:
                with suppress(BrokenPipeError):
                    os.write(process.stdin.fileno(), f"{json.dumps(waiting[0])}\n".encode())
                reply: Record = {"running": None}
                while "running" in reply:
                    tile = reply["running"]
                    try:
                        reply = replies.get(timeout=max(0, min(patience, deadline - time.monotonic())))
                    except queue.Empty:
                        reply = {"failure": "hung"}
                if "result" not in reply:
                    break
                waiting.pop(0).update(reply["result"])
            process.stdin.close()
        if not waiting or time.monotonic() >= deadline:
            break
        if tile is None:
            waiting.pop(0)["failures"]["rival"] = f"{reply['failure']}; see {log.name}"
        else:
            waiting[0]["failures"][f"tile {tile}"] = f"{reply['failure']}; see {log.name}"
            del waiting[0]["tiles"][tile]
    for job in waiting:
        job["skipped"] = True

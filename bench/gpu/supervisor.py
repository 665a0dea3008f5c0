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
# "running" names the contender to blame for a crash or a hang. Any other key has entries to add to the job's own.
Tell = Callable[[Record], None]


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


def serve(measure: Callable[[Record, Tell], None]) -> None:
    """A worker's loop. `measure` takes a job, and a function through which it tells of its progress."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Libraries may print.
    for line in sys.stdin:
        measure(json.loads(line), lambda news: print(json.dumps(news), file=replies))
        print(json.dumps({"end": None}), file=replies)


def forward(lines: IO[str], replies: queue.Queue[Record]) -> None:
    with lines:
        for line in lines:
            replies.put(json.loads(line))
    replies.put({"end": "crashed"})


def follow(job: Record, replies: queue.Queue[Record], deadline: float, patience: float) -> tuple[str | None, str]:
    """Adds a worker's news to the job. Gives what stopped it early, if anything did, and what was running then."""
    running = "reference"
    while True:
        try:
            news = replies.get(timeout=max(0, min(patience, deadline - time.monotonic())))
        except queue.Empty:
            return "hung", running
        if "end" in news:
            return news["end"], running
        running = news.pop("running", running)
        for key, entries in news.items():
            job.setdefault(key, {}).update(entries)


def supervise(worker: Sequence[object], jobs: list[Record], deadline: float, patience: float, log: Path) -> None:
    """Has a worker add its results to each job, as they come. When it crashes or falls silent, the contender that was
    running gets a failure, and a new worker goes on with the others."""
    waiting = list(jobs)
    while waiting and time.monotonic() < deadline:
        fault = None
        with (
            log.open("a") as errors,
            started(worker, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors) as process,
        ):
            assert process.stdin and process.stdout
            replies: queue.Queue[Record] = queue.Queue()
            threading.Thread(target=forward, args=(process.stdout, replies), daemon=True).start()
            while waiting and not fault:
                with suppress(BrokenPipeError):
                    os.write(process.stdin.fileno(), f"{json.dumps(waiting[0])}\n".encode())
                fault, running = follow(waiting[0], replies, deadline, patience)
                if not fault:
                    waiting.pop(0)["is_complete"] = True
            process.stdin.close()
        if fault and time.monotonic() < deadline:
            waiting[0]["failures"].setdefault(running, f"{fault}; see {log.name}")
            if running == "reference":
                waiting.pop(0)

"""Checks and times the contenders of one job, on a GPU or on what stands in for one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from results import TOLERANCE, summary
from supervisor import Record, Tell

Timer = Callable[[], float]


class Arena(Protocol):
    """A job's model, with random inputs and the output that is expected of them."""

    rounds: int
    caches: list[str]

    def contender(self, name: str) -> Any: ...

    def error_of(self, contender: Any) -> float:
        """As a share of the largest expected magnitude."""

    def timer(self, contender: Any, cache: str) -> Timer:
        """Each call of the result gives the microseconds of one run."""

    def synchronize(self) -> None:
        """Raises if a failure has left the device unusable."""


def contest(job: Record, tell: Tell, arena: Arena) -> None:
    """Ours come first, and each time is told as soon as it is known, so a rival that hangs cannot lose it. Then all
    are timed again in turn, under the same clocks."""
    timers: dict[str, dict[str, Timer]] = {}

    @contextmanager
    def turn_of(name: str) -> Iterator[None]:
        tell({"running": name})
        try:
            yield
        except Exception as failure:  # A library may refuse a shape in any way.
            timers.pop(name, None)
            tell({"failures": {name: " ".join(f"{type(failure).__name__}: {failure}".split())[:300]}})
            arena.synchronize()

    for name in [*job["tiles"], *job["rivals"]]:
        if name in job["failures"]:
            continue
        with turn_of(name):
            contender = arena.contender(name)
            error = 0.0 if name == "bare" else arena.error_of(contender)
            tell({"errors": {name: error}})
            if not error <= TOLERANCE:
                raise ValueError(f"off by {error:.3g} of the largest value")
            timers[name] = {cache: arena.timer(contender, cache) for cache in arena.caches}
            tell({cache: {name: summary([timer()])} for cache, timer in timers[name].items()})

    for cache in arena.caches:
        times: dict[str, list[float]] = {name: [] for name in timers}
        for _ in range(arena.rounds):
            for name in list(timers):
                with turn_of(name):
                    times[name].append(timers[name][cache]())
        tell({cache: {name: summary(times[name]) for name in timers}})
    tell({"running": "reference"})

"""Judges what the bundle has found, and prints it."""

import statistics

from supervisor import Record

TOLERANCE = 1e-2  # of the largest expected magnitude, in float16
PROBE_TOLERANCE = 1e-5


def summary(microseconds: list[float]) -> Record:
    median = statistics.median(microseconds)
    return {"median_us": median, "spread": (max(microseconds) - min(microseconds)) / median}


def compare_probes(device: str, emulator: str) -> Record:
    """The probes whose answers differ, and how far apart the sums of random floats are."""
    got, expected = (
        dict(line.split(":", 1) for line in text.splitlines() if ":" in line) for text in (device, emulator)
    )
    different, errors = [], {}
    for name in got | expected:
        if name.startswith("~") and name in got and name in expected:
            ours, theirs = ([float(word) for word in side[name].split()] for side in (expected, got))
            distances = [abs(a - b) / max(map(abs, ours)) for a, b in zip(ours, theirs, strict=False)]
            errors[name] = max(distances)
            if len(ours) == len(theirs) and all(distance <= PROBE_TOLERANCE for distance in distances):
                continue
        if got.get(name) != expected.get(name):
            different.append(name)
    return {"count": len(expected), "different": different, "float_errors": errors}


def best(times: Record, *prefixes: str) -> str | None:
    return min(
        (name for name in times if name.startswith(prefixes)), key=lambda name: times[name]["median_us"], default=None
    )


def ratio(job: Record, cache: str) -> float | None:
    """cuDNN's best time for the whole layer over ours, so that above 1 we are faster."""
    times = job.get(cache, {})
    ours, theirs = best(times, "tile"), best(times, "fused", "unfused")
    return times[theirs]["median_us"] / times[ours]["median_us"] if ours and theirs else None


def table_row(job: Record) -> str:
    times = job.get("warm", {})
    ours = best(times, "tile")
    cells = [
        f"{times[name]['median_us']:.1f} ±{50 * times[name]['spread']:.0f}%" if name in times else ""
        for name in (ours, "tile 0", best(times, "fused", "unfused"), "bare")
    ]
    ratios = [f"{value:.2f}" if (value := ratio(job, cache)) else "" for cache in ("warm", "cold")]
    remark = "skipped for lack of time" if job.get("skipped") else "FAILED" if job["failures"] else ""
    return format_row(job["name"], str(job["batch"]), ours or "", *cells, *ratios, remark)


def format_row(*cells: str) -> str:
    widths = (6, 7, 14, 14, 14, 14, 6, 6)
    middle = "".join(f" {cell}".rjust(width) for cell, width in zip(cells[1:-1], widths, strict=True))
    return f"{cells[0]:26}{middle}  {cells[-1]}".rstrip()


def problems(report: Record) -> list[str]:
    lines = [
        f"{name}: {result}" for name, result in report["checks"].items() if not result.startswith(("ok", "not run"))
    ]
    lines += [f"probe differs from the emulator: {name}" for name in report.get("probes", {}).get("different", [])]
    for job in report["jobs"]:
        lines += [f"{job['name']} at batch {job['batch']}, {name}: {why}" for name, why in job["failures"].items()]
    return lines


def describe(report: Record) -> str:
    lines = [
        format_row(
            "microseconds", "batch", "best", "convmill", "first choice", "cuDNN", "cuDNN bare", "warm", "cold", ""
        )
    ]
    lines += [table_row(job) for job in report["jobs"]]
    lines.append(
        f"\n{report['target']} in float16 on {report['machine']['name']}; warm and cold are cuDNN's time over ours"
    )
    for batch in sorted({job["batch"] for job in report["jobs"]}):
        for title, prefixes in [("layers", ("",)), ("layers of ResNet-50", ("resnet_", "resnet50_"))]:
            jobs = [
                j for j in report["jobs"] if j["batch"] == batch and j["is_layer"] and j["name"].startswith(prefixes)
            ]
            if ratios := [value for job in jobs if (value := ratio(job, "warm"))]:
                mean, losses = statistics.geometric_mean(ratios), sum(value < 1 for value in ratios)
                lines.append(
                    f"batch {batch}, {len(ratios)} of {len(jobs)} {title}: geometric mean {mean:.2f}, {losses} lost"
                )
    lines += [f"{name}: {result}" for name, result in report["checks"].items() if result.startswith(("ok", "not run"))]
    if probes := report.get("probes"):
        lines.append(
            f"probes: {probes['count'] - len(probes['different'])} of {probes['count']} agree with the emulator"
        )
    return "\n".join(lines + [f"FAILED {line}" for line in problems(report)])

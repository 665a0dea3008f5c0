"""Judges what the bundle has found, and prints it."""

import statistics

from supervisor import Record

TOLERANCE = 1e-2  # of the largest expected magnitude, in float16
PROBE_TOLERANCE = 1e-5
DEFAULT, CUDNN = "tile 0", ("fused", "unfused", "mixed")
RESNET = ("resnet_", "resnet50_")  # how the names of ResNet-50's layers start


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


def is_ours(contender: str) -> bool:
    """Without the reference nothing of ours can be checked."""
    return contender.startswith(("tile", "reference"))


def best(job: Record, cache: str, prefixes: str | tuple[str, ...]) -> Record | None:
    times = job.get(cache, {})
    valid = [times[name] for name in times if name.startswith(prefixes) and name not in job["failures"]]
    return min(valid, key=lambda time: time["median_us"], default=None)


def ratio(job: Record, cache: str, rivals: str | tuple[str, ...] = CUDNN) -> float | None:
    """A rival's best time over that of our default tile, so that above 1 we are faster."""
    ours, theirs = best(job, cache, DEFAULT), best(job, cache, rivals)
    return theirs["median_us"] / ours["median_us"] if ours and theirs else None


def doubt(job: Record) -> str:
    """Why a ratio may flatter us, if it may."""
    if failed := sorted({name.split()[0] for name in job["failures"] if name.startswith(CUDNN)}):
        return f"cuDNN {' and '.join(failed)} failed"
    return "" if job.get("is_complete") else "not finished"


def table_row(job: Record) -> str:
    times = [best(job, "warm", prefixes) for prefixes in (DEFAULT, "tile", CUDNN, "bare", "TensorRT")]
    cells = [f"{time['median_us']:.1f} ±{50 * time['spread']:.0f}%" if time else "" for time in times]
    ratios = ratio(job, "warm"), ratio(job, "cold"), ratio(job, "warm", "TensorRT")
    remarks = ["FAILED" * any(map(is_ours, job["failures"])), doubt(job)]
    remarks += ["TensorRT failed"] * ("TensorRT" in job["failures"])
    cells += [f"{value:.2f}" if value else "" for value in ratios]
    return format_row(job["name"], str(job["batch"]), *cells, "; ".join(filter(None, remarks)))


def format_row(*cells: str) -> str:
    widths = (6, 14, 14, 14, 14, 14, 6, 6, 6)
    middle = "".join(f" {cell}".rjust(width) for cell, width in zip(cells[1:-1], widths, strict=True))
    return f"{cells[0]:35}{middle}  {cells[-1]}".rstrip()


def problems(report: Record) -> list[str]:
    lines = [
        f"{name}: {result}" for name, result in report["checks"].items() if not result.startswith(("ok", "not run"))
    ]
    lines += [f"probe differs from the emulator: {name}" for name in report.get("probes", {}).get("different", [])]
    for job in report["jobs"]:
        ours = {name: why for name, why in job["failures"].items() if is_ours(name)}
        lines += [f"{job['name']} at batch {job['batch']}, {name}: {why}" for name, why in ours.items()]
    return lines


def means(jobs: list[Record]) -> list[str]:
    """A layer counts only if every form of cuDNN's was timed."""
    lines = []
    for batch in sorted({job["batch"] for job in jobs}):
        for title, prefixes in [("layers", ("",)), ("layers of ResNet-50", RESNET)]:
            layers = [j for j in jobs if j["batch"] == batch and j["is_layer"] and j["name"].startswith(prefixes)]
            if ratios := [value for job in layers if not doubt(job) and (value := ratio(job, "warm"))]:
                mean, losses = statistics.geometric_mean(ratios), sum(value < 1 for value in ratios)
                lines.append(
                    f"batch {batch}, {len(ratios)} of {len(layers)} {title}: geometric mean {mean:.2f}, {losses} lost"
                )
    return lines


def describe(report: Record) -> str:
    contenders = "convmill", "best tile", "cuDNN", "cuDNN bare", "TensorRT"
    lines = [format_row("microseconds", "batch", *contenders, "warm", "cold", "TRT", "")]
    lines += [table_row(job) for job in report["jobs"]]
    lines.append(f"\n{report['target']} in float16 on {report['machine']['name']}")
    lines.append("warm and cold are cuDNN's time over that of our default tile, and TRT is TensorRT's")
    lines += means(report["jobs"])
    lines += [f"{name}: {result}" for name, result in report["checks"].items() if result.startswith(("ok", "not run"))]
    if probes := report.get("probes"):
        lines.append(
            f"probes: {probes['count'] - len(probes['different'])} of {probes['count']} agree with the emulator"
        )
    return "\n".join(lines + [f"FAILED {line}" for line in problems(report)])

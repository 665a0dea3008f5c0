"""Parses C++ files one at a time, with the commands of a build that is not a unity build."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def recently_changed() -> list[Path]:
    """The latest first. Without a history there are none."""
    if not shutil.which("git"):
        return []
    log = subprocess.run(["git", "log", "--format=", "--name-only"], cwd=ROOT, capture_output=True, text=True)
    return [ROOT / name for name in log.stdout.splitlines()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("count", type=int, nargs="?", help="check only so many files, those that were changed last")
    args = parser.parse_args()
    build = args.build.resolve()
    entries = json.loads((build / "compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in entries}
    ordered = dict.fromkeys([*recently_changed(), *commands])
    files = [file for file in ordered if file in commands and file.suffix == ".cpp" and build not in file.parents]
    files = files[: args.count]

    def fails(file: Path) -> bool:
        return subprocess.run(commands[file] + " -fsyntax-only -w", shell=True, cwd=build).returncode != 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = sum(pool.map(fails, files))
    print(f"{len(files) - failures} of {len(files)} files compile alone")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

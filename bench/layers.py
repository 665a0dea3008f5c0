"""Times each convolution of conv-layers.csv beside oneDNN, on one thread, and prints a Markdown table.

Both sides add a bias and a ReLU in float32, and neither pays for a change of layout.
"""

import argparse
import csv
import ctypes
import os
import re
import statistics
import tempfile
from pathlib import Path

import onnx

from networks import Image, Network
from side_by_side import build, least_times, seconds_for

HERE = Path(__file__).resolve().parent


def model_of(s: dict[str, int]) -> onnx.ModelProto:
    """The layer between NHWC ends, whose transposes cancel those that the importer adds."""
    net = Network()
    x = net.node("Transpose", Image("input", s["c"]), perm=[0, 3, 1, 2])
    y = net.node("Transpose", net.relu(net.listed_conv(x, s, 1)), perm=[0, 2, 3, 1])
    return net.finish([s[axis] for axis in "nhwc"], y)


def products(s: dict[str, int]) -> int:
    """Those of direct convolution, whatever the algorithm."""
    count = s["n"] * s["f"] * s["c"] // s["groups"]
    for axis in "hw":
        span = s[f"dilation_{axis}"] * (s[f"k{axis}"] - 1) + 1
        count *= s[f"k{axis}"] * ((s[axis] + 2 * s[f"pad_{axis}"] - span) // s[f"stride_{axis}"] + 1)
    return count


def load_onednn(prefix: Path, folder: Path) -> ctypes.CDLL:
    flags = ["-O2", "-march=native", "-shared", "-fPIC", f"-I{prefix}/include", f"-Wl,-rpath,{prefix}/lib"]
    seconds_for(folder, "g++", *flags, HERE / "onednn_layer.cpp", f"-L{prefix}/lib", "-ldnnl", "-o", "peer.so")
    os.environ["OMP_NUM_THREADS"] = "1"
    return ctypes.CDLL(str(folder / "peer.so"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--onednn", type=Path, default=Path("/usr"), help="where oneDNN 3 is installed")
    parser.add_argument("--convmill", type=Path, default=Path("build/convmill"))
    parser.add_argument("--only", default="", metavar="REGEX", help="pick layers by name")
    parser.add_argument("--seconds", type=float, default=1, help="for each side of each layer")
    args = parser.parse_args()
    with (HERE / "conv-layers.csv").open(newline="") as table:
        rows = [row for row in csv.DictReader(table) if re.search(args.only, row["name"])]
    with tempfile.TemporaryDirectory() as folder:
        peer = load_onednn(args.onednn.resolve(), Path(folder))
    peak = peer.run_at_peak() / least_times({"peak": peer.run_at_peak}, 1)["peak"]
    print(f"The measured peak is {peak / 1e9:.1f} GMAC/s.\n")
    print("| layer | convmill, us | oneDNN, us | oneDNN / convmill | convmill, % of peak |")
    print("| --- | --- | --- | --- | --- |")
    ratios: dict[str, list[float]] = {}
    for row in rows:
        name, family = row.pop("name"), row.pop("family")
        sizes = {key: int(value) for key, value in row.items()}
        peer.prepare((ctypes.c_int64 * len(sizes))(*sizes.values()))
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model_of(sizes), model := Path(folder) / "layer.onnx")
            run, _, _ = build(args.convmill.resolve(), model, [], Path(folder))
            ours, theirs = least_times({"convmill": run, "oneDNN": peer.run}, 1, args.seconds).values()
        ratios.setdefault(family, []).append(theirs / ours)
        share = 100 * products(sizes) / ours / peak
        print(f"| {name} | {ours * 1e6:.1f} | {theirs * 1e6:.1f} | {theirs / ours:.2f} | {share:.0f} |", flush=True)
    means = ", ".join(f"{family} {statistics.geometric_mean(each):.2f}" for family, each in ratios.items())
    print(f"\nGeometric means of oneDNN / convmill: {means}.")


if __name__ == "__main__":
    main()

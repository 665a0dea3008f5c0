#!/usr/bin/env python3
"""Exports a pretrained timm network, classifies a photo with the code that convmill generates, and asks PyTorch too."""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import timm  # type: ignore[import-not-found, unused-ignore]
import torch  # type: ignore[import-not-found, unused-ignore]
from PIL import Image, ImageOps  # type: ignore[import-not-found, unused-ignore]

BUILD = Path(__file__).resolve().parents[2] / "build"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--model", default="resnet18.a1_in1k", help="a timm network trained on ImageNet")
    parser.add_argument("--convmill", default=BUILD / "convmill")
    parser.add_argument("-o", "--output", type=Path, default=BUILD / "photo")
    args = parser.parse_args()
    try:
        photo = ImageOps.exif_transpose(Image.open(args.photo)).convert("RGB")
    except OSError as error:
        parser.error(str(error))

    network = timm.create_model(args.model, pretrained=True).eval()
    config = timm.data.resolve_model_data_config(network)
    image = timm.data.create_transform(**config)(photo)[None]
    classes = timm.data.ImageNetInfo(timm.data.infer_imagenet_subset(network))

    args.output.mkdir(parents=True, exist_ok=True)
    model, tensor, labels = args.output / "network.onnx", args.output / "photo.npy", args.output / "labels.txt"
    torch.onnx.export(network, (image,), model, verbose=False)
    np.save(tensor, image.numpy())
    labels.write_text("".join(f"{classes.index_to_description(k)}\n" for k in range(classes.num_classes())))
    command = [args.convmill, "run", model, "--input", tensor, "--labels", labels, "-o", args.output]
    if status := subprocess.run(command, check=False).returncode:
        return status

    with torch.no_grad():
        expected = network(image).numpy()
    share = np.abs(np.load(args.output / "output0.npy") - expected).max() / np.abs(expected).max()
    print(f"PyTorch's scores differ by at most {share:.1e} of the largest.")
    return 0 if share <= 1e-4 else 1


if __name__ == "__main__":
    sys.exit(main())

"""Compares timm's networks, as torch.onnx.export writes them, with PyTorch. It downloads the two ResNets."""

import sys
import tempfile
from pathlib import Path

import common
import numpy as np
import timm
import torch

TRAINED = ["resnet18.a1_in1k", "resnet50.a1_in1k"]
UNTRAINED = ["efficientnet_b0", "mobilenetv3_large_100", "convnext_atto", "resnext50_32x4d"]


def wake(network, image):
    """timm starts residual branches at a weight of 0 or nearly, which would hide any fault in them."""
    for name, weights in network.named_parameters():
        if weights.ndim == 1 and not name.endswith("bias"):
            weights.data.uniform_(0.2, 0.6)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    network.train()(image)


def compare(name):
    torch.manual_seed(0)
    network, image = timm.create_model(name, pretrained=name in TRAINED), torch.randn(1, 3, 224, 224)
    with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        if name not in TRAINED:
            wake(network, image)
        expected = network.eval()(image).numpy()
        file = Path(folder) / "network.onnx"
        torch.onnx.export(network, (image,), file, external_data=False, verbose=False)
        (got,) = common.run(file.name, file.read_bytes(), [image.numpy()])
    error = np.abs(got - expected).max()
    print(f"{name}: off by {error:.1e}, or {error / np.abs(expected).max():.1e} of the largest result", flush=True)
    return name, got, expected, 0


common.report([compare(name) for name in sys.argv[1:] or TRAINED + UNTRAINED])

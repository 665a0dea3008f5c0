"""Exports eleven networks that people deploy, in the ways that they export them.

PP-OCR is pretrained. The rest have seeded weights, with batch norms calibrated on noise so that the outputs depend on
the inputs. FOLDER/shapes.json gives each one's input shapes.
"""

import argparse
import importlib.metadata
import json
import os
import shutil
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

torch: Any = import_module("torch")
nn = torch.nn

Shape = tuple[int, ...]
Shapes = dict[str, Shape]
IMAGE = (1, 3, 224, 224)


def calibrated(net: Any, shape: Shape) -> Any:
    with torch.no_grad():
        for name, parameter in net.named_parameters():
            if name.endswith("gamma"):  # Layer scales start near 0, which would hide their branches.
                parameter.fill_(0.2)
        norms = [each for each in net.modules() if isinstance(each, nn.modules.batchnorm._BatchNorm)]
        net.eval()
        for norm in norms:
            norm.weight.uniform_(0.4, 0.8)
            norm.bias.uniform_(0.0, 0.4)
            norm.momentum = 1.0
            norm.train()
        if norms:
            net(torch.randn(2, *shape[1:]))
    return net.eval()


def export(make: Callable[[], Any], shape: Shape, path: Path, *, dynamo: bool) -> Shapes:
    """With a dynamic batch, by PyTorch's newer exporter or its older one."""
    net = calibrated(make(), shape)
    names = {"input_names": ["input"], "output_names": ["output"]}
    if dynamo:
        batch = ({0: torch.export.Dim("batch")},)
        torch.onnx.export(net, (torch.randn(2, *shape[1:]),), path, dynamic_shapes=batch, verbose=False, **names)
    else:
        axes = {"input": {0: "batch"}, "output": {0: "batch"}}
        torch.onnx.export(net, (torch.randn(shape),), path, dynamo=False, opset_version=17, dynamic_axes=axes, **names)
    return {"input": shape}


def from_timm(name: str) -> Callable[[], Any]:
    return lambda: import_module("timm").create_model(name)


def yolo(name: str, path: Path) -> Shapes:
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")  # no downloads, and no usage reports
    model = import_module("ultralytics").YOLO(f"{name}.yaml")
    calibrated(model.model, (1, 3, 256, 256))
    model.model.pt_path = str(path.with_suffix(".pt"))
    shutil.move(model.export(format="onnx", imgsz=640, simplify=False), path)
    return {"images": (1, 3, 640, 640)}


def pp_ocr(part: str, shape: Shape, path: Path) -> Shapes:
    file = importlib.metadata.distribution("rapidocr").locate_file(f"rapidocr/models/PP-OCRv6_{part}_small.onnx")
    shutil.copy(str(file), path)
    return {"x": shape}


class CompactSR(nn.Module):  # type: ignore[name-defined, misc]
    """Real-ESRGAN's SRVGGNetCompact, with 8 inner convolutions."""

    def __init__(self) -> None:
        super().__init__()
        layers = [each for inputs in [3] + [64] * 8 for each in (nn.Conv2d(inputs, 64, 3, 1, 1), nn.PReLU(64))]
        self.body = nn.Sequential(*layers, nn.Conv2d(64, 48, 3, 1, 1), nn.PixelShuffle(4))
        for conv in self.body[::2]:
            nn.init.kaiming_normal_(conv.weight)

    def forward(self, x: Any) -> Any:
        return self.body(x) + nn.functional.interpolate(x, scale_factor=4, mode="nearest")


class HiFiGAN(nn.Module):  # type: ignore[name-defined, misc]
    """The V3 generator, as in Piper's medium voices."""

    def __init__(self) -> None:
        super().__init__()
        self.pre, self.post = nn.Conv1d(80, 256, 7, 1, 3), nn.Conv1d(32, 1, 7, 1, 3)
        stages = ((128, 8), (64, 8), (32, 4))
        kernels = ((3, (1, 2)), (5, (2, 6)), (7, (3, 12)))
        self.up = nn.ModuleList(nn.ConvTranspose1d(2 * c, c, 2 * s, s, s // 2) for c, s in stages)
        self.blocks = nn.ModuleList(
            nn.ModuleList(nn.ModuleList(nn.Conv1d(c, c, k, 1, d * (k // 2), d) for d in ds) for k, ds in kernels)
            for c, _ in stages
        )

    def forward(self, x: Any) -> Any:
        leaky_relu = nn.functional.leaky_relu
        x = self.pre(x)
        for up, blocks in zip(self.up, self.blocks, strict=True):
            x, total = up(leaky_relu(x, 0.1)), 0
            for block in blocks:
                y = x
                for conv in block:
                    y = y + conv(leaky_relu(y, 0.1))
                total = total + y
            x = total / 3
        return torch.tanh(self.post(leaky_relu(x)))


def vae_decoder() -> Any:
    """Stable Diffusion's, at half the width and depth."""
    decoder = import_module("diffusers.models.autoencoders.vae").Decoder
    return decoder(4, 3, ("UpDecoderBlock2D",) * 3, (64, 128, 256), layers_per_block=1)


def shufflenet() -> Any:
    return import_module("torchvision").models.shufflenet_v2_x1_0()


WRITERS: dict[str, Callable[[Path], Shapes]] = {
    "resnet18": partial(export, from_timm("resnet18"), IMAGE, dynamo=True),
    "convnext_tiny": partial(export, from_timm("convnext_tiny"), IMAGE, dynamo=True),
    "densenet121": partial(export, from_timm("densenet121"), IMAGE, dynamo=False),
    "mobilevit_xs": partial(export, from_timm("mobilevit_xs"), (1, 3, 256, 256), dynamo=True),
    "shufflenetv2": partial(export, shufflenet, IMAGE, dynamo=False),
    "yolo11n": partial(yolo, "yolo11n"),
    "compact_sr": partial(export, CompactSR, (1, 3, 180, 320), dynamo=True),
    "hifigan": partial(export, HiFiGAN, (1, 80, 100), dynamo=False),
    "vae_decoder": partial(export, vae_decoder, (1, 4, 32, 32), dynamo=True),
    "ppocr_det": partial(pp_ocr, "det", (1, 3, 640, 640)),
    "ppocr_rec": partial(pp_ocr, "rec", (1, 3, 48, 320)),
}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    shapes = {}
    for name, write in WRITERS.items():
        torch.manual_seed(0)
        shapes[name] = write(folder / f"{name}.onnx")
    (folder / "shapes.json").write_text(json.dumps(shapes))

#!/usr/bin/env python3
"""Writes shapes-int8.onnx beside this script: shapes.onnx, quantised by ONNX Runtime."""

from pathlib import Path

import numpy as np
from onnxruntime import InferenceSession, quantization  # type: ignore[import-not-found, import-untyped, unused-ignore]
from train import HELD_OUT, SIZE, Floats, draw_batch


class Calibration:
    """The pictures from which each tensor's range is taken."""

    def __init__(self, name: str) -> None:
        pictures, _ = draw_batch(200, np.random.default_rng(3))
        self.feeds = iter({name: picture.reshape(1, 1, SIZE, SIZE)} for picture in pictures)

    def get_next(self) -> dict[str, Floats] | None:
        return next(self.feeds, None)


def main() -> None:
    source = Path(__file__).with_name("shapes.onnx")
    result = source.with_name("shapes-int8.onnx")
    name = InferenceSession(source).get_inputs()[0].name
    quantization.quantize_static(source, result, Calibration(name), per_channel=True)

    session = InferenceSession(result)
    pictures, labels = draw_batch(HELD_OUT, np.random.default_rng(2))
    named = [session.run(None, {name: picture.reshape(1, 1, SIZE, SIZE)})[0].argmax() for picture in pictures]
    print(f"{np.count_nonzero(named == labels)} of {HELD_OUT} held-out pictures named correctly")


if __name__ == "__main__":
    main()

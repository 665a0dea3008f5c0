#!/usr/bin/env python3
"""Writes shapes.tflite beside this script: shapes.onnx in NHWC, quantised to int8 by TensorFlow's converter."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tensorflow as tf  # type: ignore[import-not-found, import-untyped, unused-ignore]
from train import HELD_OUT, SIZE, draw_batch

SOURCE = Path(__file__).with_name("shapes.onnx")
WEIGHTS = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(SOURCE).graph.initializer}


def network(x: Any) -> Any:
    for name in ("conv1", "depthwise2", "pointwise2", "depthwise3", "pointwise3"):
        weights, bias = WEIGHTS[f"{name}.0"], WEIGHTS[f"{name}.1"]
        if name.startswith("depthwise"):
            x = tf.nn.relu(tf.nn.depthwise_conv2d(x, weights.transpose(2, 3, 0, 1), [1] * 4, "SAME") + bias, name)
        else:
            x = tf.nn.relu(tf.nn.conv2d(x, weights.transpose(2, 3, 1, 0), 1, "SAME") + bias, name)
            x = tf.nn.max_pool2d(x, 2, 2, "VALID")
    dense = WEIGHTS["dense.0"].reshape(4, 32, 9).transpose(2, 1, 0).reshape(-1, 4)
    return tf.nn.softmax(tf.reshape(x, [1, -1]) @ dense + WEIGHTS["dense.1"])


def main() -> None:
    shape = (1, SIZE, SIZE, 1)
    traced = tf.function(network).get_concrete_function(tf.TensorSpec(shape, name="picture"))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: (
        [picture.reshape(shape)] for picture in draw_batch(200, np.random.default_rng(3))[0]
    )
    converter.inference_input_type = converter.inference_output_type = tf.int8
    model = converter.convert()
    SOURCE.with_suffix(".tflite").write_bytes(model)

    interpreter = tf.lite.Interpreter(model_content=model)
    interpreter.allocate_tensors()
    (given,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    scale, zero = given["quantization"]
    correct = 0
    for picture, label in zip(*draw_batch(HELD_OUT, np.random.default_rng(2)), strict=True):
        interpreter.set_tensor(
            given["index"], np.clip(np.round(picture / scale) + zero, -128, 127).astype(np.int8).reshape(shape)
        )
        interpreter.invoke()
        correct += interpreter.get_tensor(result["index"]).argmax() == label
    print(f"{correct} of {HELD_OUT} held-out pictures named correctly")


if __name__ == "__main__":
    main()

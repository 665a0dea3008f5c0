"""Builds an ONNX model of many cases, and runs it with ONNX Runtime and with convmill."""

import common
import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

rng = np.random.default_rng(0)
nodes, constants, inputs, names = [], [], {}, {}


def given(values):
    inputs[f"x{len(inputs)}"] = values
    return f"x{len(inputs) - 1}"


def constant(values):
    constants.append(numpy_helper.from_array(np.asarray(values), f"c{len(constants)}"))
    return constants[-1].name


def floats(*shape):
    return rng.normal(size=shape).astype(np.float32)


def case(kind, operands, domain="", outputs=1, **attributes):
    """With no `outputs`, it has one that is not compared."""
    operands = [each if isinstance(each, str) else constant(each) for each in operands]
    results = [f"y{len(nodes)}_{k}" for k in range(max(outputs, 1))]
    nodes.append(helper.make_node(kind, operands, results, domain=domain, **attributes))
    for result in results[:outputs]:
        names[result] = f"{kind} {inputs[operands[0]].dtype if operands[0] in inputs else ''} {attributes}"
    return results[0]


def compare(opset):
    ports = [
        helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape) for k, v in inputs.items()
    ]
    results = [helper.make_empty_tensor_value_info(k) for k in names]
    graph = helper.make_graph(nodes, "cases", ports, results, constants)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(model, options).run(None, inputs)
    got = common.run("cases.onnx", model, list(inputs.values()))
    common.report([(*each, 1) for each in zip(names.values(), got, expected, strict=True)])

"""Builds a TFLite model of many cases, and runs it with LiteRT's reference kernels and with convmill."""

import common
import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

rng = np.random.default_rng(0)


class Model:
    """One subgraph, in which each case has inputs and an output of its own."""

    def __init__(self):
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators, self.graph.inputs, self.graph.outputs = [], [], [], []
        self.file = schema.ModelT()
        self.file.version, self.file.subgraphs = 3, [self.graph]
        self.file.buffers, self.file.operatorCodes = [schema.BufferT()], []
        self.inputs, self.names, self.truths = [], [], []

    def tensor(self, dtype, shape=(), scale=None, zero=0):
        tensor = schema.TensorT()
        tensor.name, tensor.shape = f"t{len(self.graph.tensors)}", list(shape)
        tensor.type = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        if scale is not None and np.dtype(dtype).kind != "f":
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = [scale], [zero]
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, values, scale=None, zero=0):
        values = values if isinstance(values, np.ndarray) else np.array(values, np.int32)
        index = self.tensor(values.dtype, values.shape, scale, zero)
        self.graph.tensors[index].buffer = len(self.file.buffers)
        self.file.buffers.append(schema.BufferT())
        self.file.buffers[-1].data = np.frombuffer(values.tobytes(), np.uint8)
        return index

    def input(self, values, scale, zero=0):
        self.graph.inputs.append(self.tensor(values.dtype, values.shape, scale, zero))
        self.inputs.append(values)
        return self.graph.inputs[-1]

    def call(self, kind, inputs, result, options=None, **fields):
        code, op = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.version = 2 if kind == "BROADCAST_TO" else 1  # LiteRT has no first version of that one
        op.opcodeIndex, op.inputs, op.outputs = len(self.file.operatorCodes), inputs, [self.tensor(*result)]
        if options:
            op.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            op.builtinOptions = getattr(schema, options + "T")()
            vars(op.builtinOptions).update(fields)
        self.file.operatorCodes.append(code)
        self.graph.operators.append(op)
        return op.outputs[0]

    def case(self, note, kind, *arguments, truth=None, **fields):
        """`truth` is a mask of where LiteRT is known to go wrong, and the right result there."""
        self.truths.append(truth or (False, False))
        self.graph.outputs.append(self.call(kind, *arguments, **fields))
        self.names.append(f"{kind} {note}")

    def variable(self, *declaration):
        index = self.tensor(*declaration)
        self.graph.tensors[index].isVariable = True
        return index

    def further(self, *results):
        """Gives the last case more outputs."""
        for result in results:
            self.graph.operators[-1].outputs.append(self.tensor(*result))
            self.graph.outputs.append(self.graph.operators[-1].outputs[-1])
            self.truths.append((False, False))
            self.names.append(self.names[-1] + "'")

    def compare(self, calls=1):
        """Each call after the first gets the inputs' values in another order."""
        builder = flatbuffers.Builder()
        builder.Finish(self.file.Pack(builder), b"TFL3")
        content = bytes(builder.Output())
        oracle = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
        oracle.allocate_tensors()
        streams = [np.stack([np.roll(values, call) for call in range(calls)]) for values in self.inputs]
        expected = []
        for frames in zip(*streams, strict=True):
            for index, values in zip(self.graph.inputs, frames, strict=True):
                oracle.set_tensor(index, values)
            oracle.invoke()
            outputs = zip(self.graph.outputs, self.truths, strict=True)
            expected.append([np.where(*truth, oracle.get_tensor(index)) for index, truth in outputs])
        got = common.run("cases.tflite", content, streams, "--stream")
        return list(zip(self.names, got, map(np.stack, zip(*expected, strict=True)), [0] * len(got), strict=True))


def noise(dtype, *shape):
    if dtype == np.float32:
        return np.asarray(rng.normal(size=shape), dtype)
    return rng.integers(np.iinfo(dtype).min + 1, np.iinfo(dtype).max, shape, dtype, endpoint=True)

"""Random TFLite models."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as fb
from random_growth import Graph, Tensor


class TfliteGraph(Graph):
    def __init__(self, kind, *arguments):
        super().__init__(*arguments)
        self.dtype = np.dtype(kind)
        self.is_float = self.dtype.kind == "f"
        self.model, self.graph = fb.ModelT(), fb.SubGraphT()
        self.model.version, self.model.buffers, self.model.operatorCodes, self.model.subgraphs = (
            3,
            [fb.BufferT()],
            [],
            [self.graph],
        )
        self.graph.tensors, self.graph.operators = [], []

    def tensor(self, shape, scales=None, zero=0, data=None, axis=0):
        tensor = fb.TensorT()
        tensor.name, tensor.shape = f"t{len(self.graph.tensors)}", [int(n) for n in shape]
        tensor.type = getattr(fb.TensorType, (self.dtype if data is None else data.dtype).name.upper())
        if scales is not None and not self.is_float:
            scales = np.atleast_1d(scales)
            tensor.quantization = fb.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = list(scales), [int(zero)] * len(scales)
            tensor.quantization.quantizedDimension = axis
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(fb.BufferT())
            self.model.buffers[-1].data = np.frombuffer(data.tobytes(), np.uint8)
        self.graph.tensors.append(tensor)
        return Tensor(
            len(self.graph.tensors) - 1,
            tuple(tensor.shape),
            float(np.float32(np.ravel(1 if scales is None else scales)[0])),
            zero,
        )

    def fresh(self, shape, positive=False, data=None):
        span = self.rng.uniform(3, 10) * (2 ** self.rng.uniform(-5, 5) if self.wild else 1)
        if self.dtype.itemsize > 1:
            return self.tensor(shape, span / 32768, 0, data)
        zero = -128 if positive else self.pick(0, -128, 127, *self.rng.integers(-60, 60, 9))
        return self.tensor(shape, span / 256, int(zero) + 128 * (self.dtype.kind == "u"), data)

    def same(self, x, shape):
        return self.tensor(shape, x.scale, x.zero)

    def whole(self, values):
        return self.tensor(np.shape(values), data=np.asarray(values, np.int32))

    def random(self, shape):
        if self.is_float:
            return self.rng.normal(size=shape).astype(np.float32)
        limits = np.iinfo(self.dtype)
        return self.rng.integers(limits.min, limits.max + 1, shape, self.dtype)

    def node(self, op, inputs, result, options=None, **fields):
        operator, code = fb.OperatorT(), fb.OperatorCodeT()
        code.builtinCode = getattr(fb.BuiltinOperator, op)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.opcodeIndex, operator.inputs, operator.outputs = (
            len(self.model.operatorCodes),
            [t.name for t in inputs],
            [result.name],
        )
        if options:
            operator.builtinOptionsType = getattr(fb.BuiltinOptions, options + "Options")
            operator.builtinOptions = getattr(fb, options + "OptionsT")()
            vars(operator.builtinOptions).update(fields)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        for t in inputs:
            t.used = True
        return result

    def image(self, height, width, channels):
        self.inputs.append(self.fresh((self.batch, height, width, channels)))
        return self.inputs[-1]

    def filter_and_bias(self, x, values, axis=0, per_channel=True):
        bias = self.rng.normal(0, 0.5, values.shape[axis])
        if self.is_float:
            return [self.tensor(v.shape, data=v.astype(np.float32)) for v in (values, bias)]
        others = tuple(a for a in range(values.ndim) if a != axis)
        is_unsigned = self.dtype.kind == "u"
        if self.wild:
            gains = 10 ** self.rng.choice([0, 0, 0, 0, -1, -3, -9, 1, 2.0], values.shape[axis])
            values = self.pick(values, np.sign(values) / 8, np.abs(np.sign(values)) / 64) * np.expand_dims(
                gains, others
            )
        top = np.abs(values).max(others if per_channel and not is_unsigned else None, keepdims=True)
        scales = np.float32(np.where(top > 0, top, 0.1) / 127)
        zero = self.pick(128, 110, 141) * is_unsigned
        stored = np.round(values / scales) + zero
        stored[stored == -127] -= self.wild and self.chance(0.3)
        stored = stored.clip(0, 255).astype(np.uint8) if is_unsigned else stored.astype(np.int8)
        scales = scales.ravel()
        sums = (
            np.round(bias / scales / x.scale)
            .clip(-(2**30), 2**30)
            .astype(np.int64 if self.dtype.itemsize == 2 else np.int32)
        )
        return [
            self.tensor(values.shape, scales, zero, stored, axis),
            self.tensor(bias.shape, scales * x.scale, 0, sums),
        ]

    def window(self, x, kernel, dilation):
        stride = self.pair(1, 1, 1, 1, 2, 2, 3)
        reach = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=False)]
        same = self.chance(0.75) or any(reach[a] > x.shape[1 + a] for a in (0, 1))
        size = [-(-(x.shape[1 + a] - (0 if same else reach[a] - 1)) // stride[a]) for a in (0, 1)]
        return size, {
            "padding": fb.Padding.SAME if same else fb.Padding.VALID,
            "strideH": stride[0],
            "strideW": stride[1],
        }

    def conv(self, x):
        kernel, dilation = self.pair(1, 1, 1, 2, 3, 3, 3, 3, 5), self.pair(1, 1, 1, 1, 2, 3)
        size, fields = self.window(x, kernel, dilation)
        groups, filters = self.groups_and_filters(x.shape[3], kernel)
        activation = self.pick(0, 0, 0, 1, 1, 2, 3)
        fields.update(dilationHFactor=dilation[0], dilationWFactor=dilation[1], fusedActivationFunction=activation)
        values = self.weights(filters, x.shape[3] // groups, *kernel)
        y = self.fresh((x.shape[0], *size, filters), activation in (1, 3) and self.chance(0.8))
        if groups == x.shape[3] > 1:
            inputs = [x, *self.filter_and_bias(x, values.transpose(1, 2, 3, 0), 3)]
            return self.node(
                "DEPTHWISE_CONV_2D", inputs, y, "DepthwiseConv2D", depthMultiplier=filters // groups, **fields
            )
        return self.node("CONV_2D", [x, *self.filter_and_bias(x, values.transpose(0, 2, 3, 1))], y, "Conv2D", **fields)

    def deconv(self, x):
        kernel, stride, filters, same = self.pair(2, 3, 4), self.pair(1, 2, 2), self.pick(1, 3, 8, 16), self.chance(0.6)
        shape = (
            x.shape[0],
            *(x.shape[1 + a] * stride[a] + (0 if same else kernel[a] - stride[a]) for a in (0, 1)),
            filters,
        )
        if max(shape) > 260:
            return None
        weights, bias = self.filter_and_bias(x, self.weights(filters, x.shape[3], *kernel).transpose(0, 2, 3, 1))
        fields = {"padding": int(not same), "strideH": stride[0], "strideW": stride[1]}
        return self.node(
            "TRANSPOSE_CONV", [self.whole(shape), weights, x, bias], self.fresh(shape), "TransposeConv", **fields
        )

    def shares(self, shape, signed=False):
        """The result of a logistic, a softmax or, if signed, a tanh."""
        if self.dtype.itemsize > 1:
            return self.tensor(shape, 1 / 32768, 0)
        return self.tensor(shape, (1 + signed) / 256, 128 * signed - 128 * (self.dtype.kind == "i"))

    def activation(self, x):
        op = self.pick("RELU", "RELU6", "LEAKY_RELU", "LOGISTIC", "TANH", "SOFTMAX", "HARD_SWISH", "QUANTIZE")
        if (op == "HARD_SWISH" and self.dtype == np.int16) or (op == "QUANTIZE" and self.is_float):
            return None
        if op in ("LOGISTIC", "TANH", "SOFTMAX"):
            return self.node(
                op, [x], self.shares(x.shape, op == "TANH"), "Softmax" if op == "SOFTMAX" else None, beta=1.0
            )
        return self.node(op, [x], self.fresh(x.shape), "LeakyRelu" if op == "LEAKY_RELU" else None, alpha=0.2)

    def binary(self, x):
        form = self.rng.random()
        if form < 0.2:
            shape = [n if self.chance(0.4) else 1 for n in x.shape]
            other = self.fresh(shape, data=self.random(shape))
        elif form < 0.3:
            self.pool.insert(0, other := self.fresh(x.shape))
            self.inputs.append(other)
        else:
            other = self.like(x)
        op = self.pick("Add", "Add", "Add", "Sub", "Mul")
        fields = {"fusedActivationFunction": self.pick(0, 0, 1, 3), "potScaleInt16": False}
        return self.node(op.upper(), self.pick([x, other], [other, x]), self.fresh(x.shape), op, **fields)

    def pooling(self, x):
        kernel = self.pair(1, 2, 2, 3, 3, 5)
        size, fields = self.window(x, kernel, (1, 1))
        fields.update(filterHeight=kernel[0], filterWidth=kernel[1], fusedActivationFunction=self.pick(0, 0, 0, 1))
        return self.node(
            self.pick("MAX_POOL_2D", "AVERAGE_POOL_2D"),
            [x],
            self.same(x, (x.shape[0], *size, x.shape[3])),
            "Pool2D",
            **fields,
        )

    def concat(self, x):
        axis = self.pick(3, 3, 3, 3, 1, 2)
        parts = [x] + [self.like(x, axis) for _ in range(self.pick(1, 1, 2))]
        shape = list(x.shape)
        shape[axis] = sum(t.shape[axis] for t in parts)
        if shape[axis] > 200:
            return None
        if self.dtype.kind == "i":
            parts = [
                t if (t.scale, t.zero) == (x.scale, x.zero) else self.node("QUANTIZE", [t], self.same(x, t.shape))
                for t in parts
            ]
        return self.node(
            "CONCATENATION",
            [parts[k] for k in self.rng.permutation(len(parts))],
            self.same(x, shape),
            "Concatenation",
            axis=axis,
        )

    def pad(self, x):
        pads = (
            [[0, 0]]
            + [[min(self.pick(0, 1, 1, 2), n - 1) for _ in "ab"] for n in x.shape[1:3]]
            + [[0, self.pick(0, 0, 0, 1) * (x.shape[3] > 1)]]
        )
        y = self.same(x, [n + sum(p) for n, p in zip(x.shape, pads, strict=False)])
        mirror = self.chance(0.2)
        self.node(
            "MIRROR_PAD" if mirror else "PAD",
            [x, self.whole(pads)],
            y,
            "MirrorPad" if mirror else None,
            mode=self.pick(0, 1),
        )
        return self.pick(self.conv, self.pooling)(y)

    def resize(self, x):
        size = [max(1, n * 2 if self.chance(0.5) else n + self.pick(-2, 1, 5)) for n in x.shape[1:3]]
        if max(size) > 260:
            return None
        op, options = self.pick(
            ("RESIZE_BILINEAR", "ResizeBilinear"), ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor")
        )
        fields = self.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})
        return self.node(op, [x, self.whole(size)], self.same(x, (x.shape[0], *size, x.shape[3])), options, **fields)

    def cut(self, x):
        starts = [0] + [int(self.rng.integers(0, (n + 1) // 2)) * self.chance(0.5) for n in x.shape[1:]]
        steps = [1] + [self.pick(1, 1, 1, 2) for _ in range(3)]
        shape = [len(range(*span)) for span in zip(starts, x.shape, steps, strict=False)]
        return self.node(
            "STRIDED_SLICE",
            [x, self.whole(starts), self.whole(x.shape), self.whole(steps)],
            self.same(x, shape),
            "StridedSlice",
        )

    def shuffle(self, x):
        n, h, w, c = x.shape
        form = self.pick("transpose", "depth", "reshape")
        if form == "transpose":
            order = self.pick([0, 2, 1, 3], [0, 3, 1, 2], [0, 2, 3, 1])
            return self.node("TRANSPOSE", [x, self.whole(order)], self.same(x, [x.shape[a] for a in order]))
        if form == "depth" and c % 4 == 0 and self.dtype != np.int16:
            return self.node(
                "DEPTH_TO_SPACE", [x], self.same(x, (n, 2 * h, 2 * w, c // 4)), "DepthToSpace", blockSize=2
            )
        return (
            self.node("RESHAPE", [x, self.whole([n, w, h, c])], self.same(x, (n, w, h, c)))
            if form == "reshape"
            else None
        )

    def mean(self, x):
        return self.node(
            "MEAN", [x, self.whole([1, 2])], self.fresh((x.shape[0], 1, 1, x.shape[3])), "Reducer", keepDims=True
        )

    def excite(self, x):
        if x.shape[1] * x.shape[2] > 65000:
            return None
        mean = self.mean(x)
        return self.node("MUL", [x, self.node("LOGISTIC", [mean], self.shares(mean.shape))], self.fresh(x.shape), "Mul")

    def classifier(self, x):
        if np.prod(x.shape[1:]) > 3000 and x.shape[1] * x.shape[2] <= 65000:
            x = self.mean(x)
        per_channel = (
            self.chance(0.5) and self.dtype != np.int16
        )  # there LiteRT 2.4 is a step from TFLite 2.19, which convmill follows
        constants = self.filter_and_bias(x, self.weights(10, int(np.prod(x.shape[1:]))), per_channel=per_channel)
        return self.node("FULLY_CONNECTED", [x, *constants], self.fresh((x.shape[0], 10)), "FullyConnected")

    def write(self, folder):
        self.graph.outputs = [t.name for t in self.grow()]
        self.graph.inputs = [t.name for t in self.inputs]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        (folder / "m.tflite").write_bytes(builder.Output())
        return folder / "m.tflite", [self.random(t.shape) for t in self.inputs]

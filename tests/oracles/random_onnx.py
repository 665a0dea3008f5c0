"""Random ONNX models."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from random_growth import Graph, Tensor


class OnnxGraph(Graph):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.nodes, self.constants = [], []

    def image(self, height, width, channels):
        self.inputs.append(Tensor(f"in{len(self.inputs)}", (self.batch, channels, height, width)))
        return self.inputs[-1]

    def constant(self, values, dtype=np.float32):
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), f"k{len(self.constants)}"))
        return Tensor(self.constants[-1].name, np.shape(values))

    def whole(self, *values):
        return self.constant(values, np.int64)

    def node(self, op, inputs, shape=None, **attributes):
        result = Tensor(f"t{len(self.nodes)}", tuple(int(n) for n in (inputs[0].shape if shape is None else shape)))
        self.nodes.append(
            helper.make_node(op, [t.name if t else "" for t in inputs], [result.name], result.name, **attributes)
        )
        for t in filter(None, inputs):
            t.used = True
        return result

    def window(self, x, kernel, dilation, within):
        stride = self.pair(1, 1, 1, 1, 2, 2, 3)
        reach = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=False)]
        if self.chance(0.7) and not (within and max(dilation) > 1):
            pads = [(r - 1) // 2 for r in reach] + [r // 2 for r in reach]
        else:
            pads = [
                int(self.rng.integers(0, k if within else r + 1)) for k, r in zip(kernel * 2, reach * 2, strict=False)
            ]
        spans = [x.shape[2 + a] + pads[a] + pads[2 + a] - reach[a] for a in (0, 1)]
        return (stride, pads, [spans[a] // stride[a] + 1 for a in (0, 1)]) if min(spans) >= 0 else None

    def conv(self, x):
        kernel, dilation = self.pair(1, 1, 1, 2, 3, 3, 3, 3, 5), self.pair(1, 1, 1, 1, 2, 3)
        if not (window := self.window(x, kernel, dilation, False)):
            return None
        groups, filters = self.groups_and_filters(x.shape[1], kernel)
        inputs = [x, self.constant(self.weights(filters, x.shape[1] // groups, *kernel))]
        inputs += [self.constant(self.rng.normal(0, 0.5, filters))] * self.chance(0.8)
        y = self.node(
            "Conv",
            inputs,
            (x.shape[0], filters, *window[2]),
            strides=window[0],
            pads=window[1],
            dilations=dilation,
            group=groups,
        )
        if self.chance(0.2):
            y = self.node(
                "BatchNormalization",
                [y] + [self.constant(self.rng.uniform(low, 1.5, filters)) for low in (-1.5, -1, -1, 0.5)],
            )
        return self.activation(y) if self.chance(0.5) else y

    def deconv(self, x):
        kernel, stride, filters = self.pair(1, 2, 3, 4), self.pair(1, 2, 2, 3), self.pick(1, 3, 8, 16)
        pads = [int(self.rng.integers(0, k)) for k in kernel * 2]
        extra = [int(self.rng.integers(0, s)) for s in stride]
        size = [(x.shape[2 + a] - 1) * stride[a] + kernel[a] - pads[a] - pads[2 + a] + extra[a] for a in (0, 1)]
        if min(size) < 1 or max(size) > 260:
            return None
        weights = self.constant(self.weights(filters, x.shape[1], *kernel).swapaxes(0, 1))
        inputs = [x, weights, self.constant(self.rng.normal(0, 0.5, filters))]
        return self.node(
            "ConvTranspose", inputs, (x.shape[0], filters, *size), strides=stride, pads=pads, output_padding=extra
        )

    def activation(self, x):
        op = self.pick(
            "Relu",
            "Relu",
            "Relu",
            "Clip",
            "LeakyRelu",
            "HardSwish",
            "Sigmoid",
            "Tanh",
            "PRelu",
            "SiLU",
            "Softmax",
            "Abs",
            "Identity",
        )
        if op == "Clip":
            return self.node(op, [x, self.constant(self.pick(0, -1)), self.constant(self.pick(6, 1))])
        if op == "PRelu":
            return self.node(op, [x, self.constant(self.rng.normal(0, 0.5, (x.shape[1], 1, 1)))])
        if op == "SiLU":
            return self.node("Mul", [x, self.node("Sigmoid", [x])])
        return self.node(op, [x], **({"axis": self.pick(1, 1, 2, 3)} if op == "Softmax" else {}))

    def binary(self, x):
        form = self.rng.random()
        if form < 0.2:
            other = self.constant(self.rng.normal(size=[n if self.chance(0.4) else 1 for n in x.shape]))
        elif form < 0.3:
            self.pool.insert(0, other := Tensor(f"in{len(self.inputs)}", x.shape))
            self.inputs.append(other)
        else:
            other = self.like(x)
        return self.node(
            self.pick("Add", "Add", "Add", "Sub", "Mul", "Max", "Min"), self.pick([x, other], [other, x]), x.shape
        )

    def pooling(self, x):
        kernel, is_max = self.pair(1, 2, 2, 3, 3, 5), self.chance(0.5)
        if not (window := self.window(x, kernel, (1, 1), True)):
            return None
        stride, pads, size = window
        ceil = self.chance(0.3)
        if ceil:
            size = [-(-(x.shape[2 + a] + pads[a] + pads[2 + a] - kernel[a]) // stride[a]) + 1 for a in (0, 1)]
            if any((size[a] - 1) * stride[a] >= x.shape[2 + a] + pads[a] for a in (0, 1)):
                return None
        more = {} if is_max else {"count_include_pad": int(self.chance(0.5))}
        op = "MaxPool" if is_max else "AveragePool"
        return self.node(
            op, [x], (*x.shape[:2], *size), kernel_shape=kernel, strides=stride, pads=pads, ceil_mode=int(ceil), **more
        )

    def concat(self, x):
        axis = self.pick(1, 1, 1, 1, 2, 3)
        parts = [x] + [self.like(x, axis) for _ in range(self.pick(1, 1, 2))]
        shape = list(x.shape)
        shape[axis] = sum(t.shape[axis] for t in parts)
        return (
            self.node("Concat", [parts[k] for k in self.rng.permutation(len(parts))], shape, axis=axis)
            if shape[axis] <= 200
            else None
        )

    def pad(self, x):
        mode = self.pick("constant", "constant", "constant", "reflect", "edge")
        pads = [0, self.pick(0, 0, 0, 2) * (mode == "constant")] + [
            min(self.pick(0, 1, 1, 2), n - 1) for n in x.shape[2:]
        ]
        pads += [0, 0] + [min(self.pick(0, 1, 1, 3), n - 1) for n in x.shape[2:]]
        shape = [n + pads[a] + pads[4 + a] for a, n in enumerate(x.shape)]
        y = self.node("Pad", [x, self.whole(*pads), self.constant(self.pick(0, 0, 0, 0.5))], shape, mode=mode)
        return self.pick(self.conv, self.pooling)(y) or y

    def resize(self, x):
        size = [max(1, n * 2 if self.chance(0.5) else n + self.pick(-2, 1, 5)) for n in x.shape[2:]]
        if max(size) > 260:
            return None
        mode, place = self.pick(
            ("nearest", "asymmetric"), ("linear", "half_pixel"), ("linear", "align_corners"), ("linear", "asymmetric")
        )
        size = (
            [2 * n for n in x.shape[2:]] if mode == "nearest" else size
        )  # other ratios have ties, which float32 settles by luck
        shape = (*x.shape[:2], *size)
        return self.node(
            "Resize",
            [x, None, None, self.whole(*shape)],
            shape,
            mode=mode,
            coordinate_transformation_mode=place,
            nearest_mode="floor",
        )

    def cut(self, x):
        axis = self.pick(1, 1, 2, 3)
        start, step = int(self.rng.integers(0, (x.shape[axis] + 1) // 2)), self.pick(1, 1, 2, -1)
        start, stop = (start, x.shape[axis]) if step > 0 else (x.shape[axis] - 1 - start, -1000)
        shape = list(x.shape)
        shape[axis] = len(range(x.shape[axis])[start:stop:step])
        return self.node("Slice", [x, self.whole(start), self.whole(stop), self.whole(axis), self.whole(step)], shape)

    def shuffle(self, x):
        n, c, h, w = x.shape
        form = self.pick("channels", "transpose", "depth", "space", "reshape")
        if form == "channels" and c % 2 == 0:
            y = self.node("Reshape", [x, self.whole(n, 2, c // 2, h, w)])
            return self.node("Reshape", [self.node("Transpose", [y], perm=[0, 2, 1, 3, 4]), self.whole(*x.shape)])
        if form == "transpose":
            order = self.pick([0, 1, 3, 2], [0, 2, 3, 1], [0, 3, 1, 2])
            return self.node("Transpose", [x], [x.shape[a] for a in order], perm=order)
        if form == "depth" and c % 4 == 0:
            return self.node("DepthToSpace", [x], (n, c // 4, 2 * h, 2 * w), blocksize=2, mode=self.pick("DCR", "CRD"))
        if form == "space" and h % 2 == w % 2 == 0:
            return self.node("SpaceToDepth", [x], (n, 4 * c, h // 2, w // 2), blocksize=2)
        return self.node("Reshape", [x, self.whole(n, c, w, h)], (n, c, w, h)) if form == "reshape" else None

    def excite(self, x):
        axes = self.pick([2, 3], [2, 3], [1], [2], [3])
        mean = self.node(
            self.pick("ReduceMean", "ReduceMax"), [x], [1 if a in axes else n for a, n in enumerate(x.shape)], axes=axes
        )
        return self.node("Mul", [x, self.node("Sigmoid", [mean])])

    def classifier(self, x):
        if np.prod(x.shape[1:]) > 3000 or self.chance(0.5):
            x = self.node("GlobalAveragePool", [x], (*x.shape[:2], 1, 1))
        flat = self.node("Flatten", [x], (x.shape[0], np.prod(x.shape[1:])))
        inputs = [flat, self.constant(self.weights(10, flat.shape[1])), self.constant(self.rng.normal(size=10))]
        return self.node("Gemm", inputs, (x.shape[0], 10), transB=1)

    def write(self, folder):
        outputs = self.grow()
        ports = [
            [helper.make_tensor_value_info(t.name, onnx.TensorProto.FLOAT, t.shape) for t in side]
            for side in (self.inputs, outputs)
        ]
        graph = helper.make_graph(self.nodes, "graph", *ports, self.constants)
        onnx.save(
            helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), folder / "m.onnx"
        )
        return folder / "m.onnx", [self.rng.normal(size=t.shape).astype(np.float32) for t in self.inputs]

"""Single convolutions, as in <convmill/conv2d.h>."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypedDict, Unpack

from convmill import _core
from convmill._dlpack import SupportsDLPack, borrow, lend
from convmill._errors import UsageError


class Conv2dOptions(TypedDict, total=False):
    """What is fixed about a convolution. Pairs are (rows, columns), and padding may be (top, bottom, left, right)."""

    padding: int | Sequence[int]
    stride: int | Sequence[int]
    dilation: int | Sequence[int]
    groups: int
    filter_order: Literal["fcrs", "rscf"]
    activation: Literal["none", "relu", "relu6", "hard_swish"]
    epilogue: str
    out_dtype: Literal["float16", "bfloat16", "float32", "int32"]


class Choice(NamedTuple):
    """Which kernel runs, and why."""

    target: str
    instruction: str
    reason: str


def conv2d(
    input: SupportsDLPack,
    filter: SupportsDLPack,
    *,
    bias: SupportsDLPack | None = None,
    residual: SupportsDLPack | None = None,
    beta: float = 1.0,
    out: SupportsDLPack | None = None,
    epilogue_argument: int = 0,
    stream: int = 0,
    **options: Unpack[Conv2dOptions],
) -> Any:
    """activation(conv(input, filter) + bias + beta * residual), on the CPU or GPU where all the tensors lie.

    Images are NHWC. The result is `out`, or else a new tensor of the input's library. Kernels are compiled on first
    use and kept, but the filter is packed each time: see Conv2dPlan. On a GPU the work is queued in `stream`.
    """
    shape = borrow("input", input, stream).shape
    bias_dtype = "" if bias is None else borrow("bias", bias, stream).dtype
    out_dtype = None if out is None else borrow("out", out, stream).dtype
    convolution = _Convolution(shape, borrow("filter", filter, stream), bias_dtype, out_dtype, options)
    return convolution(
        input, bias=bias, residual=residual, beta=beta, out=out, epilogue_argument=epilogue_argument, stream=stream
    )


class _Convolution:
    def __init__(
        self,
        input_shape: Sequence[int],
        filter: _core.Tensor,
        bias_dtype: str,
        out_dtype: str | None,
        options: Conv2dOptions,
    ) -> None:
        if unknown := options.keys() - Conv2dOptions.__annotations__.keys():
            raise TypeError(f"conv2d has no option {', '.join(sorted(unknown))}")
        if len(input_shape) != 4 or len(filter.shape) != 4:
            raise _error(f"the input is {tuple(input_shape)} and the filter {tuple(filter.shape)}; each needs 4 axes")
        padding = _numbers("padding", options.get("padding", 0), 4)
        stride = _numbers("stride", options.get("stride", 1), 2)
        dilation = _numbers("dilation", options.get("dilation", 1), 2)
        order, activation = options.get("filter_order", "fcrs"), options.get("activation", "none")
        for word, words in ((order, _core.FilterOrder.__members__), (activation, _core.Activation.__members__)):
            if word not in words:
                raise _error(f"{word!r} is none of {', '.join(words)}")
        settings = _core.Settings(
            _core.FilterOrder[order],
            padding,
            stride,
            dilation,
            options.get("groups", 1),
            bias_dtype,
            _core.Activation[activation],
            options.get("epilogue", ""),
        )

        taps, filters = (filter.shape[2:], filter.shape[0]) if order == "fcrs" else (filter.shape[:2], filter.shape[3])
        slack = [input_shape[1 + k] + sum(padding[2 * k : 2 * k + 2]) - (taps[k] - 1) * dilation[k] - 1 for k in (0, 1)]
        self.out_shape = (input_shape[0], *(slack[k] // max(stride[k], 1) + 1 for k in (0, 1)), filters)
        self.out_dtype = options.get("out_dtype") or out_dtype or ("int32" if filter.dtype == "int8" else filter.dtype)
        self._gpu = filter.gpu
        self._convolution = _core.Convolution(input_shape, filter, self.out_dtype, self.out_shape, settings)

    def __call__(
        self,
        input: SupportsDLPack,
        *,
        bias: SupportsDLPack | None = None,
        residual: SupportsDLPack | None = None,
        beta: float = 1.0,
        out: SupportsDLPack | None = None,
        epilogue_argument: int = 0,
        stream: int = 0,
    ) -> Any:
        """The arguments and the result are those of `conv2d`."""
        if out is None:
            output = _core.Tensor.empty(self.out_dtype, self.out_shape, self._gpu)
        else:
            output = borrow("out", out, stream, writable=True)
        call = _core.Call(
            borrow("input", input, stream),
            output,
            None if bias is None else borrow("bias", bias, stream),
            None if residual is None else borrow("residual", residual, stream),
            beta,
            epilogue_argument,
            stream,
        )
        self._convolution.run(call)
        return lend(output, input) if out is None else out


class Conv2dPlan(_Convolution):
    """A convolution whose filter is packed once, in `stream`. It takes a bias if it is given a `bias_dtype`."""

    def __init__(
        self,
        input_shape: Sequence[int],
        filter: SupportsDLPack,
        *,
        bias_dtype: str = "",
        stream: int = 0,
        **options: Unpack[Conv2dOptions],
    ) -> None:
        super().__init__(input_shape, borrow("filter", filter, stream), bias_dtype, None, options)
        choice = self._convolution.pack(stream)
        self.choice = Choice(choice.target, choice.instruction, choice.reason)


def _error(message: str) -> UsageError:
    return UsageError(f"conv2d: {message}")


def _numbers(what: str, given: int | Sequence[int], count: int) -> list[int]:
    """Repeats each number until there are so many."""
    numbers = list(given) if isinstance(given, Sequence) else [given]
    if len(numbers) not in (1, 2, count):
        raise _error(f"the {what} has {len(numbers)} numbers")
    return [number for number in numbers for _ in range(count // len(numbers))]

"""These run where PyTorch and its exporter are installed."""

import pytest

import convmill

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")


def small_network():
    layers = [torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.ReLU(), torch.nn.AdaptiveAvgPool2d(1)]
    return torch.nn.Sequential(*layers).eval()


def compiled(module):
    from convmill._torch import backend

    return torch.compile(module, backend=backend)


def test_compiles_a_module():
    module, data = small_network(), torch.randn(2, 3, 8, 8)
    model = convmill.compile(module, example_inputs=(data,))
    torch.testing.assert_close(torch.from_numpy(model(data)), module(data), atol=1e-4, rtol=0)


def test_the_back_end_follows_shapes_modules_and_weights():
    first, second = small_network(), small_network()
    fast = {module: compiled(module) for module in (first, second)}

    def check(module, *shape):
        data = torch.randn(shape)
        with torch.no_grad():
            torch.testing.assert_close(fast[module](data), module(data), atol=1e-4, rtol=0)

    check(first, 1, 3, 8, 8)
    check(second, 1, 3, 8, 8)
    first[0].weight.data.mul_(2)
    check(first, 1, 3, 8, 8)
    first.load_state_dict(second.state_dict())
    check(first, 1, 3, 8, 8)
    check(first, 2, 3, 9, 7)


def test_training_is_refused():
    data = torch.randn(2, 3, 8, 8)
    with pytest.raises(convmill.ModelError, match=r"eval\(\)"):
        convmill.compile(small_network().train(), example_inputs=data)
    with pytest.raises(convmill.UsageError, match="no gradient"):
        compiled(small_network())(data).sum().backward()

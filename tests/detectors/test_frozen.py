import copy
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, strategies as st
from torch import nn

from trompe.detectors import kernels
from trompe.detectors.frozen import FrozenConv, freeze, with_norms_folded
from trompe.detectors.hardware import Hardware
from trompe.detectors.network import softmax_log_odds


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 1},
        {"kernel_size": 1, "padding": 1},
        {"kernel_size": (3, 5), "padding": (0, 2), "groups": 2},
        {"kernel_size": 3, "padding": 6, "dilation": 6, "bias": False},
        {"kernel_size": 3, "stride": 2, "padding": 1, "groups": 4},
    ],
    ids=str,
)
def test_a_frozen_convolution_is_torchs(options, dtype):
    torch.manual_seed(0)
    conv, pixels = nn.Conv2d(4, 8, **options), torch.randn(2, 4, 9, 12, requires_grad=True)
    frozen = freeze(nn.Sequential(conv), Hardware("cpu", str(dtype).removeprefix("torch.")))
    tolerance = 1e-5 if dtype == torch.float32 else 0.02
    ours, theirs = (
        (outputs, torch.autograd.grad(outputs.square().sum(), pixels)[0])
        for outputs in (frozen(pixels).float(), conv(pixels))
    )
    for one, other in zip(ours, theirs, strict=True):
        assert (one - other).norm() < tolerance * other.norm()


def test_frozen_layers_stay_on_their_device():
    layers = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3, stride=2))
    frozen = freeze(layers, Hardware("meta", "bfloat16"))
    pixels = torch.zeros(1, 3, 16, 16, device="meta", requires_grad=True)
    (gradient,) = torch.autograd.grad(frozen(pixels).sum(), pixels)
    assert (gradient.device.type, gradient.shape) == ("meta", pixels.shape)


def test_a_convolution_that_feeds_more_than_its_norm_is_not_folded():
    def probe(model):
        features = model[0](pixels)
        return model[1](features) + features

    pixels = torch.rand(1, 3, 4, 4)
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4)).eval()
    model[1].running_var.fill_(9)
    assert torch.equal(probe(with_norms_folded(model, probe)), probe(model))


def test_softmax_log_odds_are_exact_where_the_chance_rounds_to_one():
    assert softmax_log_odds(torch.tensor([[60.0, 0.0]])).tolist() == [[60, -60]]


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@given(pairs(1, 7), pairs(1, 4), pairs(0, 3), pairs(7, 14), st.sampled_from([1, 1, 2]))
def test_the_gradient_of_any_convolution_is_autograds(kernel, stride, padding, size, groups):
    torch.manual_seed(0)
    conv = torch.nn.Conv2d(4, 6, kernel, stride, padding, groups=groups)
    pixels = torch.randn(2, 4, *size, requires_grad=True)
    pull = torch.randn_like(conv(pixels))
    ours, theirs = (
        torch.autograd.grad(layer(pixels), pixels, pull)[0]
        for layer in (FrozenConv(conv, torch.float32), conv)
    )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


@pytest.fixture(params=["gone", "changed"])
def plain_torch(request, monkeypatch):
    """A torch whose private calls are gone, or take other arguments."""
    spaces = SimpleNamespace(mkldnn=SimpleNamespace(), aten=SimpleNamespace())
    monkeypatch.setattr(torch, "ops", spaces)
    for owner, name in [
        (torch, "mkldnn_convolution"),
        (torch.cpu, "_is_avx512_bf16_supported"),
        (spaces.mkldnn, "_is_mkldnn_bf16_supported"),
        (spaces.mkldnn, "_linear_pointwise"),
        (spaces.aten, "convolution_backward"),
    ]:
        monkeypatch.setattr(owner, name, lambda *, other: None, raising=False)
        if request.param == "gone":
            monkeypatch.delattr(owner, name)
    kernels._has_onednn.cache_clear()
    yield
    kernels._has_onednn.cache_clear()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
def test_a_torch_without_its_private_calls_gives_the_same(plain_torch, dtype, tolerance):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3, stride=2), nn.Conv2d(4, 4, 3, stride=2, groups=4), nn.Linear(3, 5)
    )
    pixels = torch.randn(2, 3, 16, 16, requires_grad=True)
    frozen = freeze(copy.deepcopy(model), Hardware("cpu", str(dtype).removeprefix("torch.")))
    ours, theirs = (
        (outputs, torch.autograd.grad(outputs.square().sum(), pixels)[0])
        for outputs in (frozen(pixels).float(), model(pixels))
    )
    for one, other in zip(ours, theirs, strict=True):
        assert (one - other).norm() < tolerance * other.norm()
    with kernels.quickest_kernels(lambda: model(pixels), theirs[0])():
        assert torch.equal(model(pixels), theirs[0])
    assert Hardware("cpu", "auto").precision == "float32"


def test_private_calls_are_in_one_module():
    private = re.compile(r"torch\.(ops\b|mkldnn|(\w+\.)*_[a-zA-Z])")
    home = Path(kernels.__file__)
    assert [p for p in home.parents[1].rglob("*.py") if private.search(p.read_text())] == [home]

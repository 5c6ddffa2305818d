import pytest
import torch
from torch import nn

from trompe.detectors.hardware import Hardware
from trompe.detectors.network import softmax_log_odds
from trompe.detectors.tuning import freeze, with_norms_folded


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
    frozen = freeze(nn.Sequential(conv), Hardware(torch.device("cpu"), dtype))
    tolerance = 1e-5 if dtype == torch.float32 else 0.02
    ours, theirs = (
        (outputs, torch.autograd.grad(outputs.square().sum(), pixels)[0])
        for outputs in (frozen(pixels).float(), conv(pixels))
    )
    for one, other in zip(ours, theirs, strict=True):
        assert (one - other).norm() < tolerance * other.norm()


def test_frozen_layers_stay_on_their_device():
    layers = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3, stride=2))
    frozen = freeze(layers, Hardware(torch.device("meta"), torch.bfloat16))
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

from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional

from trompe.perturbers.softening import softened

CONVOLUTIONAL = SimpleNamespace(network=SimpleNamespace(has_attention=False))


def answer_and_slope(activation, features, sharpness=1.5):
    features = features.clone().requires_grad_()
    with softened(CONVOLUTIONAL, sharpness):
        answer = activation(features + 0)
    return answer.detach(), torch.autograd.grad(answer.sum(), features)[0]


def feature_map(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    "activation", [nn.ReLU(), nn.ReLU(inplace=True), nn.LeakyReLU(0.1), nn.SiLU(), nn.GELU()]
)
def test_the_answer_stays_and_the_slope_is_that_of_softplus(activation):
    features = feature_map(1, 64, 30, 30)
    answer, slope = answer_and_slope(activation, features)
    assert answer.equal(activation(features.clone()))
    expected = answer_and_slope(nn.Softplus(beta=1.5), features, sharpness=None)[1]
    torch.testing.assert_close(slope, expected, atol=0.02, rtol=0)


def test_a_relus_slope_depends_neither_on_its_scale_nor_on_the_rest_of_the_batch():
    features = feature_map(1, 8, 9, 9)
    _, alone = answer_and_slope(functional.relu, features)
    _, batch = answer_and_slope(functional.relu, torch.cat([features / 50, features * 7]))
    torch.testing.assert_close(batch, alone.expand(2, -1, -1, -1), atol=1e-4, rtol=0)


def test_what_is_no_feature_map_keeps_its_true_slope():
    boxes = feature_map(1, 20, 4)
    assert answer_and_slope(functional.relu, boxes)[1].equal((boxes > 0).float())

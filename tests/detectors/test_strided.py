import torch
from hypothesis import given, strategies as st

from trompe.detectors.frozen import FrozenConv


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

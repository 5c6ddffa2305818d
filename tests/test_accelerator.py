"""The whole path off the CPU: on a pretend device, and on CUDA where there is one."""

import numpy as np
import pytest
import torch
from accelerator import DEVICE, Accelerator, waits
from hypothesis import given, strategies as st
from torch.nn import functional

import toy
import trompe
from trompe.detectors.surrogate import Surrogate
from trompe.detectors.tensors import resized_tensor, sampled, sent
from trompe.perturbers import load_perturber

IMAGE, _ = toy.picture(["person", "cup", "spoon"])
REQUEST = trompe.Request("zebra", "cup")
sides = st.integers(1, 40)


def on(device, **options):
    return trompe.load_detector(trompe.wrap(toy.CocoToy().to(device)), **options)


def test_the_pretend_device_objects_as_a_real_one_does():
    with Accelerator(), waits() as counted:
        there = torch.ones(3, device=DEVICE)
        for wrong in (lambda: there + torch.ones(3), there.numpy, there.double):
            with pytest.raises(AssertionError):
                wrong()
        float(there[there > 0].sum()), there.cpu().numpy(), there.new_tensor([1])
    assert counted.total() == 4


@pytest.mark.parametrize(
    "perturber", ["whitebox", "pgd", "tog", "pgd,dim=true,mim=true", "transfer"]
)
@pytest.mark.parametrize("asked", [REQUEST, trompe.Request(untargeted=True)])
def test_a_perturber_does_what_it_does_on_a_cpu(gpu, perturber, asked):
    here, there = (
        trompe.attack(IMAGE, asked, on(device), perturber=perturber, steps=3, eps=8).image
        for device in ("cpu", gpu)
    )
    assert (here != IMAGE).mean() > 0.03
    assert (here != there).mean() < 0.1 * (here != IMAGE).mean()


def test_filters_and_evasion(gpu, toy_world):
    detector = on(gpu, jpeg=100, threshold=0.1)
    fitted = trompe.calibrate(sorted(toy_world.images.glob("*.png"))[:20], detector)
    result = trompe.attack(IMAGE, REQUEST, detector, calibration=fitted, evade="guard", steps=2)
    assert (result.image != IMAGE).any()


@pytest.mark.parametrize(("perturber", "most"), [("whitebox", 6), ("pgd", 5), ("transfer", 1)])
def test_how_often_a_step_waits_for_the_device(perturber, most):
    perturb, counts = load_perturber(perturber).function, []
    with Accelerator():
        detector = on(DEVICE)
        given = [IMAGE], [trompe.plan_scene(detector(IMAGE), REQUEST)], [Surrogate.of(detector)], 1
        for steps in (1, 2, 3):
            with waits() as counted:
                perturb(*given, [np.random.default_rng(0)], steps=steps)
            counts.append(counted)
    each = counts[2] - counts[1]
    assert 1 < each.total() <= most + 1, each  # one is the toy's own


@given(sides, sides, sides, sides, st.sampled_from(["bilinear", "bicubic"]), st.booleans())
def test_resizing_is_torch_s(height, width, rows, columns, mode, antialias):
    image = torch.randn(3, height, width, generator=torch.Generator().manual_seed(0))
    rows, columns = rows + 1, columns + 1  # torch mishandles a single row or column
    expected = functional.interpolate(image[None], (rows, columns), mode=mode, antialias=antialias)
    with Accelerator():
        found = resized_tensor(sent(image, DEVICE), (rows, columns), mode, antialias).cpu()
    torch.testing.assert_close(found, expected[0], atol=1e-4, rtol=0)


@given(sides, sides)
def test_sampling_is_torch_s(height, width):
    draws = torch.Generator().manual_seed(0)
    image, grid = (torch.randn(size, generator=draws) for size in ((3, height, width), (9, 7, 2)))
    expected = functional.grid_sample(image[None], grid[None], align_corners=False)
    with Accelerator():
        found = sampled(sent(image, DEVICE), sent(grid, DEVICE)).cpu()
    torch.testing.assert_close(found, expected[0], atol=1e-4, rtol=0)

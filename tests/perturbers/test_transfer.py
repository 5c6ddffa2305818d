import numpy as np
import torch
from hypothesis import given, strategies as st
from torch.nn.functional import smooth_l1_loss

import toy
import trompe
from trompe.detectors.network import Candidates
from trompe.detectors.surrogate import Surrogate
from trompe.perturbers.transfer import _texture_slope, transfer
from trompe.perturbers.views import Mosaic, importance, mosaic, parts_loss
from trompe.values.boxes import iou
from trompe.values.labels import Labels
from trompe.values.plan import PlannedObject


@given(st.integers(0, 10_000), st.integers(30, 250), st.integers(30, 250))
def test_a_views_box_is_where_the_objects_pixels_went(seed, width, height):
    box = np.array([[60.0, 40, 60 + width, 40 + height]])
    ys, xs = torch.meshgrid(torch.arange(320) + 0.5, torch.arange(400) + 0.5, indexing="ij")
    ellipse = ((xs - 60) / width - 0.5) ** 2 + ((ys - 40) / height - 0.5) ** 2 < 0.25
    # The same draws on two images: what differs between the canvases is the object.
    plain, marked = (
        mosaic(
            100 + level * ellipse.expand(3, -1, -1).float(),
            box,
            np.ones(1),
            (192, 192),
            np.random.default_rng(seed),
        )
        for level in (0, 80)
    )
    difference = (marked.canvas - plain.canvas)[0].mean(0)
    inside = torch.zeros(192, 192, dtype=torch.bool)
    for left, top, right, bottom in marked.boxes:
        inside[max(int(top) - 2, 0) : int(bottom) + 3, max(int(left) - 2, 0) : int(right) + 3] = (
            True
        )
    bright = difference > 45
    assert bright[inside].sum() >= 0.9 * bright.sum()
    assert difference[inside].mean() > 15


def test_a_large_photograph_changes_only_around_what_the_plan_changes(toy_world):
    image, boxes = toy.picture(["cup", "person"], seed=3, size=(320, 1600))
    detector = trompe.wrap(toy.Toy())
    plan = trompe.plan_scene(
        detector(image), trompe.Request("zebra", "cup"), planner="single", context=toy_world.context
    )
    (result,) = transfer(
        [image], [plan], [Surrogate.of(detector)], 9, [np.random.default_rng(0)], steps=3
    )
    rows, columns = (result.image != image).any(axis=2).nonzero()
    assert iou([columns.min(), rows.min(), columns.max(), rows.max()], boxes[0])[0, 0] > 0.07
    assert np.abs(result.image.astype(int) - image).max() == 9


def test_it_goes_on_from_what_was_reached(toy_world):
    image, _ = toy.picture(["cup", "person"], seed=3, size=(160, 160))
    detector = trompe.wrap(toy.Toy())
    plan = trompe.plan_scene(
        detector(image), trompe.Request("zebra", "cup"), planner="single", context=toy_world.context
    )
    given = [image], [plan], [Surrogate.of(detector)], 9, [np.random.default_rng(0)]
    (result,) = transfer(*given, reached=image + 20, steps=6)
    change = result.image.astype(int) - image
    assert (result.steps, np.median(change), np.abs(change).max()) == (2, 9, 9)


def test_each_part_counts_by_its_area():
    victim = PlannedObject("zebra", (0, 0, 40, 40), 1, "cup", "victim")
    plan, classes = trompe.Plan(99, 99, (victim,), trompe.Request("zebra")), ["cup", "zebra", "car"]
    boxes = torch.tensor([[0.0, 0, 10, 10], [10, 10, 40, 20], [50, 50, 90, 90]])
    logits = torch.tensor([[1.0, 5, 9], [2, 0, 9], [7, 0, 9]])
    view = Mosaic(torch.zeros(1, 3, 99, 99), plan.boxes, np.zeros(1, int))
    loss = parts_loss(Candidates(boxes, logits), view, plan, Labels(classes))
    assert loss == importance(victim) * (100 * (1 - 5) + 300 * (2 - 0)) / 400


def test_the_pull_against_texture_is_the_gradient_of_a_total_variation():
    pixels = 40 * torch.rand(3, 6, 7, generator=torch.Generator().manual_seed(0))
    edges = (pixels.requires_grad_().diff(dim=axis) for axis in (1, 2))
    variation = sum(smooth_l1_loss(edge, 0 * edge, reduction="sum", beta=5) for edge in edges)
    torch.testing.assert_close(_texture_slope(pixels), torch.autograd.grad(variation, pixels)[0])

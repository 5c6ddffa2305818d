import numpy as np
import torch

import toy
import trompe
from trompe.detectors.surrogate import Surrogate
from trompe.perturbers.pgd import pgd, tog


class Trainable(toy.Toy):
    def training_loss(self, images, boxes, classes):
        logits = self.candidates(images)[1][0]
        wanted = torch.zeros_like(logits)
        wanted[(boxes[:, 1] // toy.CELL * 6 + boxes[:, 0] // toy.CELL).long(), classes] = 1
        return torch.nn.functional.binary_cross_entropy_with_logits(logits, wanted)


def case(toy_world):
    image, _ = toy.picture(["cup", "spoon"])
    detector = trompe.wrap(Trainable())
    plan = trompe.plan_scene(detector(image), trompe.Request("zebra", 0), context=toy_world.context)
    return image, plan, Surrogate.of(detector)


def test_pgd_is_the_papers_update(toy_world):
    image, plan, surrogate = case(toy_world)
    clean = torch.tensor(image).permute(2, 0, 1)[None].float()
    truth = (
        torch.tensor(plan.boxes),
        torch.tensor([toy.LABELS.index(label) for label in plan.labels]),
    )
    delta = torch.zeros_like(clean)
    for _ in range(7):
        delta.requires_grad_()
        (slope,) = torch.autograd.grad(
            Trainable().training_loss((clean + delta) / 255, *truth), delta
        )
        delta = (clean + (delta.detach() - 2 * slope.sign()).clamp(-5, 5)).clamp(0, 255) - clean

    ((ours, steps),) = pgd(
        [image], [plan], [surrogate], 5, [np.random.default_rng(0)], steps=7, loss="native"
    )
    assert steps == 7
    assert (
        ours != (clean + delta)[0].permute(1, 2, 0).numpy()
    ).mean() < 0.002  # signs of rounding errors


def test_tog_starts_uniformly_in_the_ball_and_pgd_at_zero(toy_world):
    image, plan, surrogate = case(toy_world)
    (start,), (zero,) = (
        p([image], [plan], [surrogate], 20, [np.random.default_rng(0)], steps=0) for p in (tog, pgd)
    )
    change = start.image.astype(int) - image
    assert np.array_equal(zero.image, image)
    assert abs(change.mean()) < 0.3
    assert abs(change.std() - 20 / 3**0.5) < 0.3

"""What must always hold. The detectors' own tests cover 3 to 6 for every family."""

import copy
import gc
import json

import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given, settings, strategies as st

import toy
import trompe
from trompe.detectors.surrogate import Surrogate
from trompe.detectors.tensors import as_tensor
from trompe.perturbers import load_perturber

SCENE = ["cup", "spoon", "person"]
PERTURBERS = ["whitebox", "pgd", "tog", "transfer", "noise"]


def attack(world, image, model=None, request=None, **settings):
    request = request or trompe.Request("zebra", "cup")
    return trompe.attack(
        image, request, trompe.wrap(model or toy.Toy()), context=world.context, **settings
    )


def few_steps(perturber):
    return {"perturber": perturber, "steps": None if perturber == "noise" else 4}


@settings(max_examples=15)
@given(st.sampled_from(PERTURBERS), st.sampled_from([1, 2, 7, 30, 255]), st.integers(0, 99))
def test_1_no_pixel_moves_further_than_eps(toy_world, perturber, eps, seed):
    image, _ = toy.picture(SCENE, seed, size=(70, 101))
    image[-4:], image[:, -4:] = 0, 255
    result = attack(toy_world, image, eps=eps, seed=seed, **few_steps(perturber))
    assert (result.image.dtype, result.image.shape) == (np.uint8, image.shape)
    assert 0 < np.abs(result.image.astype(int) - image).max() <= eps


def test_1_the_saved_file_gives_the_verdict(toy_world, tmp_path):
    result = attack(toy_world, toy.picture(SCENE)[0])
    path = result.save(tmp_path)
    (verdict,) = json.loads(path.with_suffix(".json").read_text())["verdicts"]
    assert verdict["fooled"]
    assert trompe.wrap(toy.Toy()).detect(path).to_dict() == verdict["scene"]


def test_1_a_perturber_that_leaves_the_budget_is_refused(toy_world):
    def greedy(images, plans, surrogates, eps, rngs):
        return [(image + np.uint8(eps + 1), 1) for image in images]

    with pytest.raises(trompe.TrompeError, match="moved a pixel by 11, where ε is 10"):
        attack(toy_world, toy.picture(SCENE)[0], perturber=greedy)


@pytest.mark.parametrize("perturber", PERTURBERS)
def test_2_no_budget_gives_the_clean_image(toy_world, perturber):
    image, _ = toy.picture(SCENE)
    result = attack(toy_world, image, eps=0, perturber=perturber)
    assert np.array_equal(result.image, image)
    assert not result.fooled
    # The engine spares itself the call, so the perturber's own answer is asked for too.
    function = load_perturber(perturber, steps=few_steps(perturber)["steps"])
    surrogate, rng = Surrogate.of(trompe.wrap(toy.Toy())), np.random.default_rng(0)
    ((perturbed, steps),) = function([image], [result.plan], [surrogate], 0, [rng])
    assert np.array_equal(perturbed, image)
    assert steps == (0 if perturber == "noise" else 4)


def test_3_the_model_is_left_as_it_was(toy_world):
    model = toy.Toy().train()
    model.match.bias.requires_grad_(False)
    before = copy.deepcopy(model.state_dict())
    assert attack(toy_world, toy.picture(SCENE)[0], model).fooled
    assert model.training
    assert [p.requires_grad for p in model.parameters()] == [True, False]
    assert all(p.grad is None for p in model.parameters())
    assert all(torch.equal(before[name], value) for name, value in model.state_dict().items())


def test_4_the_differentiable_path_sees_what_inference_sees_behind_jpeg():
    detector, (image, _) = trompe.wrap(toy.Toy(), jpeg=98, threshold=0.01), toy.picture(SCENE)
    (candidates,) = Surrogate.of(detector).candidates(
        [as_tensor(image, torch.device("cpu")).float()]
    )
    best = detector.detect(image).objects[0].score
    assert float(candidates.best_scores().max()) == pytest.approx(best, abs=1e-4)
    assert best < trompe.wrap(toy.Toy()).detect(image).objects[0].score - 0.1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (torch.Tensor.detach, "no gradient"),
        (lambda x: x * 0, "zero"),
        (lambda x: (x * 0).sqrt(), "not finite"),
    ],
)
def test_5_a_useless_gradient_is_an_error_before_any_image(toy_world, spoil, message):
    class Spoilt(toy.Toy):
        def candidates(self, images):
            return super().candidates(spoil(images))

    with pytest.raises(trompe.TrompeError, match=message):
        trompe.campaign(trompe.wrap(Spoilt()), context=toy_world.context)


def test_6_a_victim_only_predicts_and_sees_two_images(toy_world):
    seen = []

    class Victim:
        labels = toy.LABELS[::-1]
        threshold = 0.5

        def detect(self, image):
            seen.append(image)
            boxes, classes, scores = toy.Toy().detect(image)
            return boxes, [toy.LABELS[at] for at in classes], scores

    image, _ = toy.picture(SCENE)
    result = attack(toy_world, image, victims=trompe.wrap(Victim()), perturber="pgd", steps=8)
    assert result.fooled
    assert result.queries == 0
    assert sorted(x.tobytes() for x in seen) == sorted([image.tobytes(), result.image.tobytes()])


@pytest.mark.parametrize("perturber", ["tog", "whitebox", "transfer"])
def test_7_order_and_batch_change_nothing(toy_world, perturber):
    campaign = trompe.campaign(
        toy_world.detector, context=toy_world.context, **few_steps(perturber)
    )
    paths = sorted(toy_world.images.glob("*.png"))[:3]
    jobs = [campaign.prepare(path, trompe.Request("random", "random")) for path in paths]
    together = campaign.run(jobs)
    for path, batched in zip(paths[::-1], together[::-1], strict=True):
        (alone,) = campaign.run([campaign.prepare(path, trompe.Request("random", "random"))])
        assert (alone.plan, alone.steps) == (batched.plan, batched.steps)
        assert (alone.image != batched.image).mean() < 0.01  # a batch may round differently


def test_7_every_planner_sees_the_same_case_and_the_seed_changes_it(toy_world):
    def drawn(planner, seed):
        request = trompe.Request("random", "random")
        return attack(
            toy_world, toy.picture(SCENE)[0], None, request, eps=0, planner=planner, seed=seed
        ).request

    assert len({drawn(planner, 0) for planner in ("single", "agnostic", "zqa", "joint")}) == 1
    assert len({drawn("zqa", seed) for seed in range(5)}) > 1


def test_8_an_empty_scene_is_ordinary(toy_world):
    blank, _ = toy.picture([])
    assert (
        "zebra"
        in attack(toy_world, blank, None, trompe.Request("zebra"), eps=20).verdicts[0].scene.labels
    )
    with pytest.raises(trompe.Unattackable, match="nothing was detected"):
        attack(toy_world, blank)


@pytest.mark.parametrize("perturber", ["whitebox", "pgd", "transfer"])
def test_9_tensors_do_not_pile_up_over_steps_or_images(toy_world, perturber):
    def alive():
        gc.collect()
        return sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    counts = []
    campaign = trompe.campaign(
        toy_world.detector, context=toy_world.context, eps=1, perturber=perturber, steps=9
    )
    for seed in range(2):
        job = campaign.prepare(toy.picture(SCENE, seed)[0], trompe.Request("zebra", "cup"))
        campaign.run([job], lambda step, _: step in (3, 9) and counts.append(alive()))
    assert len(counts) == 4
    assert max(counts) - min(counts) <= 2


def test_10_boxes_are_upright_and_the_output_has_no_metadata(toy_world, tmp_path):
    image, boxes = toy.picture(SCENE)
    exif = PIL.Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "a camera"
    PIL.Image.fromarray(np.rot90(image)).save(tmp_path / "turned.png", exif=exif)
    result = attack(toy_world, tmp_path / "turned.png")
    assert list(result.request.object) == boxes[0]
    with PIL.Image.open(result.save(tmp_path / "out")) as saved:
        assert (saved.size, dict(saved.getexif())) == ((96, 64), {})

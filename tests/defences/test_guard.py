import numpy as np
import pytest
import torch

import toy
import trompe
from trompe.defences.guard.cleanings import CLEANINGS, flattened
from trompe.defences.guard.mottling import mottling
from trompe.defences.guard.signals import measure
from trompe.defences.load import unfitted
from trompe.values.scene import Object, Scene

OWN_DEFENCE = """
def loudness(scene, image):
    return float(image.std())

def tint(scene, image):
    return float(abs(image[..., 0].mean() - 128))

tint.penalty = lambda image, plan: 1000 * (image[0].mean() - 128 / 255).abs()
"""


@pytest.mark.parametrize("cleaning", CLEANINGS)
def test_a_cleaning_moves_boxes_as_it_moves_pixels(cleaning):
    image = np.zeros((300, 500, 3), np.uint8)
    image[40:140, 60:200] = 255
    cleaned = cleaning(image)
    rows, columns = (cleaned[..., 1] > 128).nonzero()
    (moved,) = cleaning.moved(np.array([[60.0, 40, 200, 140]]), (500, 300), cleaned.shape[1::-1])
    assert moved == pytest.approx(
        [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=1
    )


class Forgetful:
    """Sees a centred ball, a twenty-fifth of the image wide, in all of the views but one."""

    threshold = 0.3

    def __init__(self, blind_view):
        self.sees = iter(cleaning != blind_view for cleaning in CLEANINGS)

    @staticmethod
    def ball(side):
        return Scene(side, side, (Object("ball", np.array([12, 12, 13, 13]) * side / 25, 0.5),))

    def detect(self, image, threshold):
        return self.ball(len(image)) if next(self.sees) else Scene(len(image), len(image), ())


def test_a_small_object_may_fade_when_detail_is_lost_but_not_in_a_mirror():
    image = np.zeros((500, 500, 3), np.uint8)
    mirrored, flat, shrunk, never = (
        measure(Forgetful.ball(500), image, Forgetful(blind), None)[0].value
        for blind in (*CLEANINGS, None)
    )
    whole_fall = np.log(0.5 / 0.01)
    assert never == 0
    assert mirrored == pytest.approx(whole_fall / 2)
    assert flat == shrunk == pytest.approx(whole_fall / 10)


def test_flattening_wipes_a_faint_drawing_and_keeps_a_strong_edge():
    edge = torch.zeros(3, 40, 64).index_fill(2, torch.arange(32, 64), 180) + 30
    stripes = 15 * torch.sin(torch.arange(40) * torch.pi / 4)[:, None]
    assert (flattened(edge + stripes) - edge)[:, 8:-8].abs().max() < 2
    assert flattened(edge[:, :1, :3]).equal(edge[:, :1, :3])


def test_mottling_is_of_independent_channels_and_not_of_sensor_noise_or_texture():
    rng, box = np.random.default_rng(0), np.array([[0.0, 0, 128, 128]])
    blotches = rng.normal(0, 10, (43, 43, 3)).repeat(6, 0).repeat(6, 1)
    mottled = np.zeros((256, 256, 3))
    mottled[:128, :128] = blotches[:128, :128]
    assert mottling(mottled, box, np.quantile)[0] > 4.5
    assert mottling(mottled, box, np.quantile)[None] < 0.1
    assert mottling(blotches[..., :1] * [1, 0.5, -0.2], box, np.quantile)[0] < 0.1
    assert max(mottling(rng.normal(0, 8, (256, 256, 3)), box, np.quantile).values()) < 0.5
    assert float(mottling(torch.tensor(mottled), box, torch.quantile)[0]) == pytest.approx(
        mottling(mottled, box, np.quantile)[0]
    )


def test_mottling_of_one_cell_follows_the_eigenvalues_of_its_colours():
    means = np.random.default_rng(0).normal(100, 9, (4, 4, 3))
    squares = [means[y : y + 2, x : x + 2].reshape(4, 3) * 6 for y in (0, 2) for x in (0, 2)]
    covariance = np.mean([np.cov(square.T) for square in squares], axis=0)
    across_grey = np.array([[1, -1, 0], [1, 1, -2]]) / np.sqrt([[2], [6]])
    hue = np.diag(across_grey @ covariance @ across_grey.T).mean()
    least = 1 / (1 / np.linalg.eigvalsh(covariance)).sum() / np.sqrt(1 + hue / 10)
    found = mottling(means.repeat(6, 0).repeat(6, 1), np.zeros((0, 4)), np.quantile)
    assert found == {None: pytest.approx(least**0.5 / 21, rel=1e-3)}


def test_the_calibration_must_fit_the_detector_and_the_images_the_rate(cli, toy_world, tmp_path):
    file, image, detector = (
        tmp_path / "guard.cal",
        toy_world.images / "test0.png",
        toy_world.detector,
    )
    arguments = ["calibrate", toy_world.images, "--detector", detector, "--out", file]
    assert "at least 199" in cli(*arguments, "--false-alarms", "0.5%").err
    assert "unrelated" in cli(*arguments, "--second", detector).err
    assert cli(*arguments, "--second", f"{detector},gain=2", "--json").json[0]["images"] == 90

    def check(detector, *more):
        return cli(
            "check",
            image,
            "--detector",
            detector,
            "--defence",
            "guard",
            "--calibration",
            file,
            *more,
        )

    second = ["--second", f"{detector},gain=2"]
    assert check(detector, *second).code in (0, 1)
    assert "name it yourself with --second" in check(detector).err
    for other in ("gain=1.1", "threshold=0.6", "jpeg=95"):
        assert "another detector" in check(f"{detector},{other}", *second).err
    assert (
        "needs a calibration"
        in cli("check", image, "--detector", detector, "--defence", "guard").err
    )


def test_a_users_defence_is_calibrated_and_evaded_like_ours(toy_world, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_DEFENCE)
    image, request = toy_world.images / "test0.png", trompe.Request("zebra", 0)

    def attack(name, **settings):
        defence = f"python:{tmp_path}/mine.py:{name}"
        fitted = trompe.calibrate(
            toy_world.images, toy_world.detector, defence=defence, false_alarms=0.2
        )
        settings |= {"evade": defence} if settings.pop("evade") else {"defences": [defence]}
        result = trompe.attack(
            image,
            request,
            toy_world.detector,
            context=toy_world.context,
            calibration=fitted,
            **settings,
        )
        return result.fooled, result.verdicts[0].defences[defence].flagged

    assert attack("loudness", evade=False, perturber="tog", eps=30, steps=10) == (True, True)
    assert attack("tint", evade=True, eps=30) == (True, False)
    with pytest.raises(trompe.TrompeError, match="no differentiable `penalty`"):
        attack("loudness", evade=True)


def test_on_a_real_detector_it_catches_whitebox_and_not_the_attacker_who_knows_it(data):
    photographs = sorted((data / "coco/val2017").iterdir())[0::2]
    detector = trompe.load_detector(f"yolox:{data}/detectors/yolox_nano.onnx")
    fitted = trompe.calibrate(photographs[1:40], detector)
    guarded, request = trompe.Guarded(detector, fitted), trompe.Request("toilet", "largest")
    plain = trompe.attack(photographs[111], request, detector, planner="joint")
    scene, finding = guarded(plain.image)
    assert (plain.fooled, finding.flagged) == (True, True)
    untouched = guarded(photographs[111]).finding
    assert not untouched.flagged
    assert finding.score > untouched.score
    assert sum(guarded(clean).finding.flagged for clean in photographs[100:140]) <= 6
    assert scene.labels[finding.object] == "toilet"
    knowing = trompe.attack(
        photographs[111],
        request,
        detector,
        planner="joint",
        steps=40,
        evade="guard",
        calibration=fitted,
    )
    assert (knowing.fooled, guarded(knowing.image).finding.flagged) == (True, False)


def test_guard_scene_multiplies_mottling_by_how_odd_the_scene_is():
    image = toy.picture(["zebra", "spoon"])[0]
    image = (
        image + np.kron(np.random.default_rng(0).integers(-9, 9, (8, 12, 3)), np.ones((8, 8, 1)))
    ).astype(np.uint8)
    detector = trompe.wrap(toy.CocoToy())
    scene = detector(image)
    *_, mottled, both = unfitted("guard-scene", detector, "coco", None).signals(scene, image)
    assert both.value == pytest.approx(
        mottled.value * trompe.check_scene(scene, defence="scene").score
    )
    assert both.value > mottled.value > 0.5 and "the scene is odd" in both.reason

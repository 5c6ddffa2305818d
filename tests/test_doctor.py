import pytest
import torch

import toy
import trompe
from trompe.detectors.surrogate import Surrogate
from trompe.studies.doctor import examine
from trompe.values.images import save_image

IMAGE = toy.picture(["cup", "person", "spoon"])[0]


def failures(detector, image=IMAGE):
    return {check.name: check.detail for check in examine(detector, image) if not check.ok}


def seeing(change):
    """A toy whose differentiable path alone sees changed images."""

    class Mistaken(toy.Toy):
        def candidates(self, images):
            return super().candidates(change(images))

        def detect(self, image):
            return toy.Toy().detect(image)

    return trompe.wrap(Mistaken())


def test_the_command_passes_a_good_detector(cli, tmp_path):
    save_image(tmp_path / "a.png", IMAGE)
    done = cli("doctor", tmp_path / "a.png", "--detector", f"python:{toy.__file__}:Toy", "--json")
    checks = {check["name"]: check["detail"] for check in done.json[0]["checks"]}
    assert done.code == 0
    assert list(checks) == ["labels", "detections", "agreement", "gradient", "speed"]
    assert "3 of 3" in checks["agreement"] and "context build" in checks["labels"]


@pytest.mark.parametrize(
    ("change", "check", "message"),
    [
        (lambda images: images.flip(1), "agreement", "red and blue swapped"),
        (lambda images: images / 255, "agreement", "differ on 3 of 3"),
        (torch.Tensor.detach, "gradient", "can still be a victim"),
    ],
)
def test_a_mistake_fails_its_check(change, check, message):
    failed = failures(seeing(change))
    assert list(failed) == [check]
    assert message in failed[check]


def test_low_scores_do_not_agree_merely_by_being_low():
    faint = (IMAGE * 0.2 + 100).astype("uint8")
    assert not trompe.wrap(toy.Toy())(faint).objects
    assert not failures(trompe.wrap(toy.Toy()), faint)
    assert "agreement" in failures(seeing(lambda images: images * 2.5), faint)


def test_a_trained_detector_passes_unless_its_channels_are_swapped(data, monkeypatch):
    detector = trompe.load_detector(f"yolox:{data}/detectors/yolox_nano.onnx")
    image = trompe.load_image(min((data / "coco/val2017").iterdir()))
    assert not failures(detector, image)
    network = type(Surrogate.of(detector).network)
    run = network.__call__
    monkeypatch.setattr(network, "__call__", lambda self, canvases: run(self, canvases.flip(1)))
    assert "swapped" in failures(detector, image)["agreement"]

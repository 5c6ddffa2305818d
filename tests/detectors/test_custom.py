import re
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch
from detectors import proofs
from detectors.proofs import refusal
from PIL.ImageFilter import BoxBlur

import toy
import trompe
from trompe.detectors.base import Filter
from trompe.detectors.filters import filtered
from trompe.detectors.surrogate import Surrogate
from trompe.perturbers.soundness import check_gradient
from trompe.values.images import through_jpeg

IMAGE, BOXES = toy.picture(["cup", "person"])
SHAPES = """
import numpy as np
import torch
import toy
import trompe

class Holder:
    labels, threshold = toy.LABELS, 0.5

    def __init__(self, form="tuple"):
        self.net, self.form = toy.Toy(), form

    def detect(self, image):
        boxes, classes, scores = self.net.detect(image)
        names = [self.labels[index] for index in classes]
        objects = [trompe.Object(*row) for row in zip(names, boxes.tolist(), scores.tolist())]
        scene = trompe.Scene(96, 64, objects)
        return {
            "tuple": (boxes, classes, scores),
            "arrays": [boxes.numpy(), np.array(names), scores.numpy()],
            "floats": (boxes.tolist(), classes.float(), list(scores)),
            "dict": {"scores": scores, "labels": classes, "boxes": boxes},
            "scene": scene,
            "document": scene.to_dict(),
        }[self.form]

def factory(device, seed=0):
    return toy.Toy(seed).to(device)

def broken():
    raise ValueError("no\\nweights")

def mirror(image):
    return image[:, ::-1]

def doubled(image):
    return image.repeat(2, 0).repeat(2, 1)

instance, module = Holder(), toy.Toy()
"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "mine.py").write_text(SHAPES)
    return lambda name, **options: trompe.load_detector(
        f"python:mine.py:{name}", base=tmp_path, device="cpu", **options
    )


def found(scene):
    return {item.label: list(item.box) for item in scene.objects}


def attack(surrogates, world, victims=(), **settings):
    request = trompe.Request("zebra", "cup")
    return trompe.attack(IMAGE, request, surrogates, victims, context=world.context, **settings)


FORMS = ["tuple", "arrays", "floats", "dict", "scene", "document"]


@pytest.mark.parametrize(
    "name", ["factory,seed=0", "instance", "module", *(f"Holder,form={form}" for form in FORMS)]
)
def test_every_shape_gives_the_same_scene(load, name):
    assert found(load(name)(IMAGE)) == {"cup": BOXES[0], "person": BOXES[1]}


def test_a_victim_needs_only_to_predict(load, toy_world):
    victim = load("instance")
    assert attack(load("module"), toy_world, victim, perturber="whitebox").verdicts[0].hit
    assert "no method candidates" in refusal(attack, victim, toy_world)


def test_an_attack_leaves_the_model_as_it_was(toy_world):
    class Normed(toy.Toy):
        def __init__(self):
            super().__init__()
            self.norm = torch.nn.BatchNorm2d(3)

        def candidates(self, images):
            return super().candidates(self.norm(images))

    class Holder:
        labels, threshold = toy.LABELS, 0.5

        def __init__(self, net):
            self.net = net

        def detect(self, image):
            return self.net.detect(image)

        def candidates(self, images):
            return self.net.candidates(images)

    model = Normed().train()
    model.match.bias.requires_grad_(False)
    before = proofs.state_of(model)
    for given in (model, Holder(model)):
        assert attack(trompe.wrap(given), toy_world).verdicts[0].hit
        assert proofs.state_of(model) == before


def test_a_model_keeps_its_own_device_and_precision():
    detector = trompe.wrap(toy.Toy().double(), device="meta")
    weight = detector.model.match.weight
    assert (weight.device.type, weight.dtype) == ("cpu", torch.float64)
    assert Surrogate.of(detector).device.type == "cpu"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda images: images.detach(), "gives no gradient"),
        (lambda images: images.detach() + 0 * images, "zero everywhere"),
        (lambda images: images + (images - images.detach()).sqrt(), "not finite"),
    ],
)
def test_a_bad_gradient_is_an_error_before_the_run(spoil, message, toy_world):
    class Spoilt(toy.Toy):
        def candidates(self, images):
            return super().candidates(spoil(images))

    assert message in refusal(trompe.campaign, trompe.wrap(Spoilt()), context=toy_world.context)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (None, "must return a Scene"),
        ({"boxes": [], "scores": []}, "must return a Scene"),
        (([[0, 0, 9, 9]], [0, 0], [0.9]), "of one length"),
        (([[0, 0, 9, 9]], [1], [0.9]), "class outside 0 to 0"),
        (([[0, 0, 9, 9]], ["cap"], [0.9]), 'did you mean "cup"'),
        (([[0, 0, 9, 9]], [0], [90]), "score outside 0 to 1"),
        (([[20, 20, 9, 9]], [0], [0.9]), "x1 ≤ x2"),
    ],
)
def test_a_wrong_answer_is_explained(answer, message):
    model = type("Mine", (), {"labels": ["cup"], "detect": lambda self, image: answer})()
    assert message in refusal(trompe.wrap(model), IMAGE)


def test_no_detections_are_ordinary():
    model = type("Mine", (), {"labels": {0: "cup"}, "detect": lambda self, image: ([], [], [])})()
    assert trompe.wrap(model)(IMAGE).objects == ()


def test_wrong_things_are_explained(load):
    assert "ValueError: no weights" in refusal(load, "broken")
    assert "takes no options" in refusal(load, "instance,form=dict")
    assert 'did you mean "form"' in refusal(load, "Holder,from=dict")
    assert "detect(image)" in refusal(trompe.wrap, torch.nn.Linear(1, 1))
    assert 'did you mean "threshold"' in refusal(trompe.wrap, toy.Toy(), treshold=0.5)
    assert 'did you mean "yolox"' in refusal(trompe.load_detector, "yolx:model.onnx")
    assert 'did you mean "size"' in refusal(trompe.load_detector, "yolox:model.onnx,siz=320")
    assert "cannot use the device" in refusal(trompe.wrap, toy.Toy(), device="gpu")


def test_native_loss_is_the_models_own_or_refused(toy_world):
    class Trained(toy.Toy):
        def training_loss(self, images, boxes, classes):
            cells = (boxes[:, 1] // toy.CELL * 6 + boxes[:, 0] // toy.CELL).long()
            return torch.nn.functional.cross_entropy(self.candidates(images)[1][0, cells], classes)

    native = {"perturber": "pgd,loss=native", "steps": 10}
    assert attack(trompe.wrap(Trained()), toy_world, **native).verdicts[0].hit
    assert "leave out --loss native" in refusal(attack, trompe.wrap(toy.Toy()), toy_world, **native)


def test_an_ensemble_matches_labels_by_name(toy_world):
    backwards = toy.Toy(labels=[label.upper() for label in reversed(toy.LABELS)])
    result = attack([trompe.wrap(toy.Toy()), trompe.wrap(backwards)], toy_world)
    assert [verdict.fooled for verdict in result.verdicts] == [True, True]


def test_threshold(load):
    scores = [item.score for item in load("module")(IMAGE).objects]
    assert len(load(f"module,threshold={np.mean(scores)}")(IMAGE).objects) == 1
    assert not trompe.load_detector(load("module"), threshold=1)(IMAGE).objects
    assert "threshold" in refusal(load, "module,threshold=50")


def test_labels_rename_both_indices_and_names(load, tmp_path):
    (tmp_path / "names.txt").write_text("\n".join("abcdefgh"))
    for form in ("tuple", "scene"):
        assert set(load(f"Holder,form={form},labels=names.txt")(IMAGE).labels) == {"a", "b"}
    assert trompe.wrap(toy.Toy(), labels=tmp_path / "names.txt").labels == tuple("abcdefgh")
    assert "8 classes, but 2 labels" in refusal(load, "module", labels=["a", "b"])


def test_jpeg_applies_to_both_paths(load):
    plain, behind = load("module"), load("module,jpeg=90")
    assert behind(IMAGE, 0) == plain(through_jpeg(IMAGE, 90), 0) != plain(IMAGE, 0)
    assert behind.fingerprint != plain.fingerprint and behind.shares_weights(plain)
    behind.threshold = 0
    proofs.assert_paths_agree(behind, IMAGE, score=1e-4, share=1)
    assert check_gradient(Surrogate.of(behind), IMAGE).size > 0


def test_preprocess_may_resize_and_boxes_stay_in_the_images_pixels(load):
    doubled = load("module,threshold=0,preprocess=python:mine.py:doubled")
    assert np.ptp(doubled(IMAGE).boxes, axis=0).tolist() == [88, 56, 88, 56]
    proofs.assert_paths_agree(doubled, IMAGE, score=1e-4, share=1)
    mirrored = load("module,preprocess=python:mine.py:mirror")
    assert mirrored(IMAGE[:, ::-1]) == load("module")(IMAGE)


def test_the_example_in_the_docs_runs(tmp_path, cli):
    page = (Path(__file__).parents[2] / "docs" / "detectors.md").read_text()
    (example,) = re.findall(r"```python\n(# colours.py.*?)```", page, re.DOTALL)
    (tmp_path / "colours.py").write_text(example)
    assert cli("doctor", "--detector", f"python:{tmp_path}/colours.py:Colours").code == 0


def test_a_verdict_on_a_gpu_is_taken_without_tf32(monkeypatch):
    class Spy:
        labels = ("cup",)

        def detect(self, image):
            return [[0, 0, 1, 1]], [0], [float(not torch.backends.cudnn.allow_tf32)]

    detector = trompe.wrap(Spy(), device="cpu")
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    assert (detector(IMAGE).scores[0], torch.backends.cudnn.allow_tf32) == (1, True)


@pytest.mark.parametrize(
    ("function", "slopes"),
    [
        (lambda image: 255 - image, [-1, 0, 0]),
        (lambda image: image[..., ::-1], [0, 0, 1]),
        (lambda image: image // 32 * 32, [1, 0, 0]),
        (lambda image: np.array(PIL.Image.fromarray(image).filter(BoxBlur(1))), [1, 0, 0]),
    ],
)
def test_the_gradient_of_preprocess_is_measured(function, slopes):
    pixels = torch.randint(10, 246, (3, 96, 96), generator=torch.Generator().manual_seed(0)).float()
    seen = filtered(pixels.requires_grad_(), Filter(function, may_change_colours=True))
    (gradient,) = torch.autograd.grad(seen[0].sum(), pixels)
    assert gradient.mean((1, 2)).tolist() == pytest.approx(slopes, abs=0.15)


def test_preprocess_may_bring_its_own_gradient():
    def darker(image):
        return image // 2

    darker.differentiable = lambda image: image * 0.125
    (one,) = trompe.wrap(toy.Toy(), preprocess=darker).filters
    seen = filtered(pixels := torch.full((3, 2, 2), 9.0, requires_grad=True), one)
    assert (seen.unique().item(), torch.autograd.grad(seen.sum(), pixels)[0].unique().item()) == (
        4,
        0.125,
    )

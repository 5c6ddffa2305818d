import copy
from types import SimpleNamespace

import pytest
import torch
from detectors import proofs
from detectors.proofs import PHOTO, refusal
from torchvision import models
from torchvision.models import detection

import trompe
from trompe.detectors.surrogate import Surrogate

LABELS = ["person", "cup", "zebra"]
SIZE = {"min_size": 64, "max_size": 107}
ARCHITECTURES = [
    "fasterrcnn_resnet50_fpn",
    "fasterrcnn_resnet50_fpn_v2",
    "fasterrcnn_mobilenet_v3_large_fpn",
    "retinanet_resnet50_fpn",
    "fcos_resnet50_fpn",
    "ssdlite320_mobilenet_v3_large",
]


def pixels(image=PHOTO):
    return torch.tensor(image).permute(2, 0, 1) / 255


def seeded(architecture, classes=4, backbone=None):
    torch.manual_seed(0)
    size = {} if architecture.startswith("ssd") else SIZE
    model = models.get_model(architecture, num_classes=classes, weights_backbone=backbone, **size)
    layers = dict(model.named_modules())
    targets = {}
    if isinstance(model, detection.FasterRCNN):
        targets[model.rpn.head.cls_logits] = (-1, 1)
        targets[model.roi_heads.box_predictor.cls_score] = (0, 2)
        targets[model.roi_heads.box_predictor.bbox_pred] = (0, 0.3)
    elif isinstance(model, detection.ssd.SSD):
        for name, layer in layers.items():
            if name.startswith("head") and getattr(layer, "bias", None) is not None:
                background = torch.eye(classes)[0].repeat(len(layer.bias))[: len(layer.bias)]
                if isinstance(layer, torch.nn.Conv2d):
                    targets[layer] = (background * 3, 1) if "classif" in name else (0, 0.3)
    else:
        is_fcos = isinstance(model, detection.FCOS)
        targets[model.head.classification_head.cls_logits] = (-2 if is_fcos else -4, 1.5)
        targets[model.head.regression_head.bbox_reg] = (1.5 * is_fcos, 0.1)
    return proofs.enliven(model, lambda: model([pixels()]), targets)


@torch.no_grad()
def own_inference(model):
    (found,) = model([pixels()])
    kept = (found["scores"] > 0.5) & (found["labels"] > 0)
    labels = [LABELS[index - 1] for index in found["labels"][kept]]
    return found["boxes"][kept].numpy(), labels, found["scores"][kept].numpy()


def from_file(architecture, state, folder, **options):
    torch.save(state, folder / "weights.pth")
    size = None if architecture.startswith("ssd") else SIZE["min_size"]
    options = {"weights": "weights.pth", "labels": LABELS, "size": size, **options}
    try:
        return trompe.load_detector(
            f"torchvision:{architecture}", base=folder, device="cpu", **options
        )
    finally:
        (folder / "weights.pth").unlink()  # they are large


@pytest.fixture(scope="module", autouse=True)
def shallow_resnets():
    """Two blocks in the first stage and one in the others: every kind of layer, in less time."""
    whole = models.resnet._resnet
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            models.resnet,
            "_resnet",
            lambda block, _, *rest, **options: whole(block, [2, 1, 1, 1], *rest, **options),
        )
        yield


@pytest.fixture(scope="module", params=ARCHITECTURES)
def built(request):
    return SimpleNamespace(architecture=request.param, model=seeded(request.param))


@pytest.fixture(scope="module")
def small():
    return seeded("fasterrcnn_mobilenet_v3_large_fpn")


@pytest.fixture
def pretrained_backbone(monkeypatch):
    """torchvision builds other layers on a pretrained backbone. This one needs no download."""
    state = models.mobilenet_v3_large().state_dict()
    monkeypatch.setattr(models.MobileNet_V3_Large_Weights, "get_state_dict", lambda *_, **__: state)
    return "IMAGENET1K_V1"


def test_weights_file_reports_what_the_library_does(built, tmp_path):
    detector = from_file(built.architecture, built.model.state_dict(), tmp_path)
    assert list(detector.labels) == LABELS
    proofs.assert_reports(detector(PHOTO), own_inference(built.model))


@pytest.mark.parametrize("eps", [0, 0.01])
def test_normalisation_and_the_norms_eps_can_be_stated(pretrained_backbone, tmp_path, eps):
    architecture = "fasterrcnn_mobilenet_v3_large_fpn"
    model = seeded(architecture, backbone=pretrained_backbone)
    model.transform.image_mean, model.transform.image_std = [0.4, 0.5, 0.6], [0.2] * 3
    detection._utils.overwrite_eps(model, eps)
    options = {"mean": "102/127.5/153", "std": 51, "norm_eps": eps}
    detector = from_file(architecture, model.state_dict(), tmp_path, **options)
    proofs.assert_reports(detector(PHOTO), own_inference(model))
    assert detector.fingerprint != from_file(architecture, model.state_dict(), tmp_path).fingerprint


def test_wrapped_model_is_a_surrogate_and_is_left_alone(built):
    model = copy.deepcopy(built.model).train()
    if isinstance(model, detection.FasterRCNN):
        model.rpn._post_nms_top_n = {"training": 8, "testing": 20}  # quicker
    before = proofs.state_of(model)
    exact, halved = (
        trompe.wrap(model, labels=LABELS, device="cpu", precision=precision)
        for precision in ("float32", "bfloat16")
    )
    # Untrained, SSDlite's gradient suffers from bfloat16 under torch's own autocast too.
    proofs.assert_is_surrogate(exact, halved, cosine=0.3 if "ssd" in built.architecture else 0.7)
    proofs.assert_attack_moves_target(halved)
    proofs.assert_native_loss_falls(exact)
    assert proofs.state_of(model) == before


def test_ssd_on_vgg(tmp_path):
    model = seeded("ssd300_vgg16")
    detector = from_file("ssd300_vgg16", model.state_dict(), tmp_path)
    proofs.assert_reports(detector(PHOTO), own_inference(model))
    proofs.assert_paths_agree(detector, score=0.1)


@pytest.mark.parametrize("architecture", [ARCHITECTURES[2], ARCHITECTURES[5]])
def test_checkpoint_of_a_run_on_a_pretrained_backbone(architecture, pretrained_backbone, tmp_path):
    model = seeded(architecture, backbone=pretrained_backbone)
    state = {f"module.{key}": value for key, value in model.state_dict().items()}
    detector = from_file(architecture, {"model": state, "epoch": 3}, tmp_path)
    proofs.assert_reports(detector(PHOTO), own_inference(model))


def test_labels(small):
    assert list(trompe.wrap(small, labels=["bg", *LABELS]).labels) == LABELS
    assert "has 4 classes" in refusal(trompe.wrap, small)
    assert "2 labels are given" in refusal(trompe.wrap, small, labels=LABELS[:2])
    coco = trompe.wrap(models.get_model(ARCHITECTURES[5], weights_backbone=None))
    assert (len(coco.labels), coco.classes[47]) == (80, "cup")


def test_threshold_goes_below_the_models_own(small):
    strict = copy.deepcopy(small)
    strict.roi_heads.score_thresh = 0.7
    detector = trompe.wrap(strict, labels=LABELS)
    assert min(found.score for found in detector(PHOTO).objects) > 0.7
    assert min(found.score for found in detector(PHOTO, 0.3).objects) < 0.7


def test_no_proposals_still_give_a_gradient(small):
    blind = copy.deepcopy(small)
    blind.rpn.score_thresh = 1.0
    detector = trompe.wrap(blind, labels=LABELS)
    assert not detector(PHOTO).objects
    assert proofs.gradient(Surrogate.of(detector)).norm() > 0


def test_mask_rcnn_gives_its_boxes_and_their_loss(small):
    model = detection.MaskRCNN(
        small.backbone, 4, rpn_anchor_generator=small.rpn.anchor_generator, **SIZE
    )
    model.load_state_dict(small.state_dict(), strict=False)
    proofs.assert_native_loss_falls(trompe.wrap(model, labels=LABELS, precision="float32"))


def test_bad_checkpoints(small, tmp_path):
    trap = {"model": proofs.Trap(tmp_path / "ran")}
    assert "weights only" in refusal(from_file, ARCHITECTURES[2], trap, tmp_path)
    assert not (tmp_path / "ran").exists()
    assert "does not fit" in refusal(from_file, ARCHITECTURES[5], small.state_dict(), tmp_path)
    assert "fcos_resnet50_fpn" in refusal(trompe.load_detector, "torchvision:fcos_resnet50")


@pytest.mark.cuda
def test_on_a_gpu(built):
    detector = trompe.wrap(built.model, labels=LABELS, device="cuda")
    proofs.assert_paths_agree(detector, score=0.1)
    proofs.assert_native_loss_falls(detector)


def test_it_is_hardened_into_a_state_dict(built, tmp_path):
    def load(path):
        (model := copy.deepcopy(built.model)).load_state_dict(torch.load(path, weights_only=True))
        return trompe.wrap(model, labels=LABELS, device="cpu")

    detector = trompe.wrap(built.model, labels=LABELS, device="cpu")
    proofs.assert_is_hardened_and_saved(detector, tmp_path, load, score=0.02).unlink()

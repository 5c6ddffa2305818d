"""YOLOX, NanoDet and YOLOv5: trained files, and made-up graphs for what those do not show."""

import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import torch
from accelerator import waits
from detectors import proofs, references
from detectors.graphs import constant_graph
from detectors.proofs import PHOTO, refusal

import trompe
from trompe.detectors.frozen import freeze
from trompe.detectors.hardware import Hardware
from trompe.detectors.onnx.conversion import converted
from trompe.detectors.onnx.graph import repaired
from trompe.detectors.onnx.rewriting import last_convolutions
from trompe.detectors.surrogate import Surrogate
from trompe.studies.doctor import disagreement

FILES = {"yolox": "yolox_nano.onnx", "nanodet": "nanodet_m.onnx", "yolov5": "yolov5n.onnx"}


@pytest.fixture(scope="module")
def photographs(data):
    return [trompe.load_image(path) for path in sorted((data / "coco/val2017").iterdir())[:6:2]]


@pytest.fixture(scope="module")
def trained(data):
    @cache
    def load(family, precision="float32", device="cpu", **options):
        name = f"{family}:{data / 'detectors' / FILES[family]}"
        return trompe.load_detector(name, device=device, precision=precision, **options)

    return load


@pytest.mark.parametrize("family", FILES)
def test_victim_reports_what_its_repository_does(data, trained, photographs, family):
    for image in photographs:
        expected = getattr(references, family)(data / "detectors" / FILES[family], image)
        pixels = 1 if family == "yolov5" else 0.05  # see the reference
        proofs.assert_reports(trained(family)(image), expected, pixels)


def test_agnostic_nms_is_that_of_the_yolox_demo(data, trained, photographs):
    path, image = data / "detectors" / FILES["yolox"], photographs[0]
    expected = references.yolox(path, image, agnostic=True)
    proofs.assert_reports(trained("yolox", agnostic=True)(image), expected)


@pytest.mark.parametrize("family", FILES)
def test_surrogate(trained, photographs, family):
    exact, halved, image = trained(family), trained(family, "bfloat16"), photographs[0]
    proofs.assert_is_surrogate(exact, halved, image)
    assert max(disagreement(Surrogate.of(exact), image, exact(image))) < 0.02
    proofs.assert_attack_moves_target(halved, image)


@pytest.mark.parametrize("owner", FILES)
def test_every_other_family_is_refused(data, owner):
    for family in {*FILES, "yolov8", "yolo26", "picodet"} - {owner}:
        name = f"{family}:{data / 'detectors' / FILES[owner]}"
        assert f"; try {owner}:" in refusal(trompe.load_detector, name)


def test_an_ensemble_of_families_fools_both(trained, photographs):
    pair = [trained("yolox"), trained("nanodet")]
    result = trompe.attack(photographs[0], trompe.Request("dog", "largest"), pair, steps=40)
    assert [verdict.hit for verdict in result.verdicts] == [True, True]


def test_one_class_with_a_chance_of_exactly_one_is_not_read_as_detections(tmp_path):
    rows = np.zeros((1, 3 * 84, 6))
    rows[0, :2], rows[..., 5] = [32, 32, 16, 8, 0.75, 1], 1
    path = constant_graph(tmp_path / "one.onnx", rows)
    scene = trompe.load_detector(f"yolov5:{path}", labels=["cup"]).detect(PHOTO[:64, :64])
    assert scene.objects == (trompe.Object("cup", (24, 28, 40, 36), 0.75),)


def test_boxes_and_labels_as_mmdeploy_writes_them(tmp_path):
    rows = [[[1, 2, 30, 40, 0.5], [5, 5, 4, 9, 0.375], [0, 0, 9, 9, 0.1]]]
    name = f"yolox:{constant_graph(tmp_path / 'two.onnx', rows, [[1, 0, 0]])}"
    scene = trompe.load_detector(name, labels=["cup", "spoon"]).detect(PHOTO[:64, :64])
    crossed = trompe.Object("cup", (5, 5, 5, 9), 0.375)
    assert scene.objects == (trompe.Object("spoon", (1, 2, 30, 40), 0.5), crossed)
    assert "check its labels" in refusal(trompe.load_detector(name, labels=["cup"]), PHOTO)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_layer_that_refuses_bfloat16_means_float32(tmp_path):
    layers = torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, (10, 3), (9, 5)),
        torch.nn.ConvTranspose2d(4, 4, 1),
        torch.nn.Conv2d(4, 5, (1, 2)),  # 7×12 cells, as many as a YOLOv8 has at this size
        torch.nn.Flatten(2),
        torch.nn.Sigmoid(),
    )
    torch.onnx.export(layers, (torch.zeros(1, 3, 64, 64),), tmp_path / "odd.onnx", dynamo=False)
    name = f"yolov8:{tmp_path}/odd.onnx,precision=bfloat16"
    surrogate = Surrogate.of(trompe.load_detector(name, labels=["cup"], device="cpu"))
    assert surrogate.network.hardware.precision == "float32"
    assert proofs.gradient(surrogate).norm() > 0


class Shuffling(torch.nn.Module):
    """It works with its input's size, shuffles channels, and has two branches."""

    def __init__(self):
        super().__init__()
        self.stem, self.used, self.idle = (torch.nn.Conv2d(n, 6, 1) for n in (3, 6, 6))

    def forward(self, pixels):
        height, width = pixels.shape[2:]
        stem = self.stem(pixels).view(1, 2, 3, height, width).transpose(1, 2)
        mixed = stem.reshape(1, 6, height, width)
        used = self.used(mixed)[:, :, 1 : height - 1] / width
        return torch.cat([used, self.idle(mixed)], 2).flatten(2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("free", [{}, {"x": {2: "height", 3: "width"}}])
def test_a_rewritten_graph_has_the_same_gradient(tmp_path, gpu, free):
    model, pixels = Shuffling(), torch.rand(1, 3, 5, 4)
    settings = {"input_names": ["x"], "dynamic_axes": free, "dynamo": False}
    with torch._C.DisableTorchFunction():
        torch.onnx.export(model, (pixels,), tmp_path / "m.onnx", **settings)
    (expected,) = torch.autograd.grad(
        model(pixels.requires_grad_())[..., :9].square().sum(), pixels
    )
    for device in ("cpu", gpu):
        graph = converted(repaired(tmp_path / "m.onnx"))
        freeze(graph, Hardware(device), last_convolutions(graph))
        there = pixels.detach().to(device).requires_grad_()
        with waits() as counted:
            answers = graph(there)
        (found,) = torch.autograd.grad(answers[..., :9].square().sum(), there, retain_graph=True)
        torch.testing.assert_close(found.cpu(), expected, atol=1e-3, rtol=0)
        assert not counted
        assert not torch.autograd.grad(0 * answers.sum(), there)[0].any()


def test_files_that_are_no_detectors(tmp_path):
    (tmp_path / "text.onnx").write_text("not a model")
    constant_graph(tmp_path / "classifier.onnx", np.zeros((1, 1000)))
    constant_graph(tmp_path / "last.onnx", np.zeros((1, 84, 85)), shape=(1, 64, 64, 3))
    for name, message in [
        ("text", "is not an ONNX model"),
        ("classifier", "use python:"),
        ("last", "[N,3,H,W]"),
        ("absent", "no such file"),
    ]:
        assert message in refusal(trompe.load_detector, f"yolox:{name}.onnx", base=tmp_path)


def test_a_gradient_after_inference_mode(trained):
    with torch.inference_mode():
        trained("yolox")(PHOTO)
    assert proofs.gradient(Surrogate.of(trained("yolox"))).norm() > 0


def test_inference_needs_no_torch(data):
    name = f"yolox:{data / 'detectors' / FILES['yolox']}"
    photograph = min((data / "coco/val2017").glob("*.jpg"))
    code = (
        "import sys; from trompe.cli import run; "
        f"print(run(['detect', {str(photograph)!r}, '--detector', {name!r}]), "
        "'torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert ("person" in done.stdout, done.stdout.split()[-2:]) == (True, ["0", "False"])


def test_it_disturbs_nothing_and_contacts_no_host(data, tmp_path):
    proofs.assert_undisturbed(tmp_path, f"yolox:{data / 'detectors' / FILES['yolox']}")


@pytest.mark.parametrize("family", FILES)
def test_on_a_gpu(trained, photographs, family, gpu):
    detector = trained(family, "auto", gpu)
    proofs.assert_paths_agree(detector, photographs[0], score=0.1)
    proofs.assert_attack_moves_target(detector, photographs[0])
    assert (detector.export.batch, detector.network().batch) == (1, None)
    proofs.assert_never_waits(detector)


@pytest.mark.parametrize("family", FILES)
def test_it_is_hardened_into_the_same_graph(trained, photographs, tmp_path, family):
    import onnx

    def load(path):
        return trompe.load_detector(f"{family}:{path}", device="cpu")

    detector = trained(family)
    path = proofs.assert_is_hardened_and_saved(detector, tmp_path, load, photographs[0], 0.02)
    old, new = models = onnx.load(detector.export.path), onnx.load(path)
    for tensor in (tensor for model in models for tensor in model.graph.initializer):
        tensor.ClearField("raw_data"), tensor.ClearField("float_data")
    assert old == new

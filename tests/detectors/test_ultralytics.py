from functools import cache
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from detectors import proofs
from detectors.proofs import PHOTO, TALL, refusal

import trompe
from trompe.detectors.onnx.network import OnnxNetwork
from trompe.detectors.surrogate import Surrogate
from trompe.detectors.ultralytics import import_ultralytics

LABELS = ["person", "cup", "zebra"]
SIZE = 128


@pytest.fixture(scope="module")
def library():
    threads = torch.get_num_threads()
    try:
        yield import_ultralytics()
    except trompe.TrompeError as error:
        pytest.skip(str(error))
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def checkpoint(library, tmp_path_factory):
    @cache
    def make(architecture, count=3):
        torch.manual_seed(0)
        tasks = library.nn.tasks
        task, kind = {
            "": ("detect", tasks.DetectionModel),
            "seg": ("segment", tasks.SegmentationModel),
            "pose": ("pose", tasks.PoseModel),
        }[architecture.partition("-")[2]]
        model = kind(f"{architecture}.yaml", nc=count, verbose=False)
        model.names = dict(enumerate(LABELS[:count]))
        model.kpt_shape = model.yaml.get("kpt_shape")  # as its trainer records it
        targets = {}
        for name, branch in model.model[-1].named_children():
            if name.endswith(("cv2", "cv3")):
                spread = (2, 0.5) if name.endswith("cv2") else (-3, 1.5)
                targets |= {level[-1]: spread for level in branch}
        frame = np.pad(PHOTO[:96, :128], ((16, 16), (0, 0), (0, 0)), constant_values=114)
        pixels = torch.tensor(frame).permute(2, 0, 1)[None] / 255
        proofs.enliven(model, lambda: model(pixels), targets)
        path = tmp_path_factory.mktemp("yolo") / "best.pt"
        torch.save({"model": model.half(), "train_args": {"imgsz": SIZE, "task": task}}, path)
        return path

    return make


@pytest.fixture(scope="module")
def export(library, checkpoint, tmp_path_factory):
    @cache
    def make(architecture, count=3, **options):
        model = library.YOLO(checkpoint(architecture, count))
        written = model.export(format="onnx", **{"imgsz": SIZE, "simplify": False, **options})
        return Path(written).rename(tmp_path_factory.mktemp("onnx") / "best.onnx")

    return make


def own_inference(model, image, batch=1, **options):
    images = [np.ascontiguousarray(image[..., ::-1])] * batch
    result = model.predict(images, conf=0.3, device="cpu", verbose=False, **options)[0]
    found = result.boxes.numpy()
    return found.xyxy, [result.names[int(index)] for index in found.cls], found.conf


def in_both_precisions(name):
    return [
        trompe.load_detector(name, device="cpu", precision=precision)
        for precision in ("float32", "bfloat16")
    ]


@pytest.mark.parametrize(
    ("architecture", "end_to_end"),
    [
        ("yolov8n", False),
        ("yolo26n", False),
        ("yolo26n", True),
        ("yolo11n", False),
        ("yolo26n-seg", True),
        ("yolov8n-pose", False),
    ],
)
def test_checkpoint(library, checkpoint, architecture, end_to_end):
    path = checkpoint(architecture)
    exact, halved = in_both_precisions(f"ultralytics:{path},end_to_end={end_to_end}")
    model = library.YOLO(path)
    for image in (PHOTO, TALL):
        expected = own_inference(model, image, nms=False if end_to_end else None)
        proofs.assert_reports(exact(image), expected)
    proofs.assert_is_surrogate(exact, halved)
    proofs.assert_attack_moves_target(exact)
    proofs.assert_native_loss_falls(exact)


def test_anchors_are_exact_in_bfloat16_on_a_wide_canvas(checkpoint):
    name = f"ultralytics:{checkpoint('yolov8n')},size=1536"
    canvas = torch.full((1, 3, 32, 1536), 114.0)
    exact, halved = (Surrogate.of(one).network(canvas)[0].boxes for one in in_both_precisions(name))
    cells = slice(128, 192)  # of the first row, past 1,024 pixels
    assert (exact[cells, 0] - halved[cells, 0]).diff().abs().max() < 2


def test_an_old_ultralytics_is_refused(library, monkeypatch):
    monkeypatch.setattr(library, "__version__", "8.4.99")
    assert "pip install -U ultralytics" in refusal(import_ultralytics.__wrapped__)


def test_a_full_temporary_folder_is_not_blamed_on_the_checkpoint(checkpoint, monkeypatch):
    name = f"ultralytics:{checkpoint('yolov8n')}"
    monkeypatch.setattr("shutil.copyfile", Mock(side_effect=OSError(28, "No space left on device")))
    assert refusal(trompe.load_detector, name).endswith("No space left on device")


def test_a_model_in_use_can_be_wrapped_and_is_left_alone(library, checkpoint):
    model = library.YOLO(checkpoint("yolov8n"))
    expected = own_inference(model, PHOTO)
    before, predictor = proofs.state_of(model.model), model.predictor
    detector = trompe.wrap(model, device="cpu")
    proofs.assert_reports(detector(PHOTO), expected)
    proofs.assert_attack_moves_target(detector)
    assert (proofs.state_of(model.model), model.predictor) == (before, predictor)


@pytest.mark.parametrize(
    ("family", "architecture", "options"),
    [
        ("yolov8", "yolov8n", {}),
        ("yolov8", "yolov8n", {"count": 1, "opset": 12, "imgsz": (96, 160)}),
        ("yolov8", "yolov8n", {"count": 2, "batch": 2, "opset": 17}),
        ("yolov8", "yolo11n", {"quantize": 16, "imgsz": 160}),
        ("yolo11", "yolo11n", {"dynamic": True}),
        ("yolo26", "yolo26n", {"nms": False}),
        ("yolo26", "yolo26n", {"nms": False, "count": 1, "dynamic": True, "imgsz": 160}),
        ("yolo26", "yolo26n", {}),
    ],
    ids=str,
)
def test_export(library, export, family, architecture, options):
    path = export(architecture, **options)
    exact, halved = in_both_precisions(f"{family}:{path}")
    model = library.YOLO(path, task="detect")
    size = options.get("imgsz", SIZE)
    for image in (PHOTO, TALL):
        expected = own_inference(model, image, options.get("batch", 1), imgsz=size)
        proofs.assert_reports(exact(image), expected)
    proofs.assert_is_surrogate(exact, halved)
    if len(exact.labels) > 1:
        proofs.assert_attack_moves_target(exact)


def test_export_with_nms_is_a_victim_only(library, export):
    path = export("yolov8n", nms=True)
    detector = trompe.load_detector(f"yolov8:{path}", device="cpu")
    proofs.assert_reports(detector(PHOTO), own_inference(library.YOLO(path), PHOTO, imgsz=SIZE))
    assert "leave out nms=True" in refusal(Surrogate.of, detector)


def test_quantised_export_is_a_victim_only(library, export, tmp_path):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    quantize_dynamic(export("yolov8n"), path := tmp_path / "8.onnx", weight_type=QuantType.QUInt8)
    detector = trompe.load_detector(f"yolov8:{path}", device="cpu")
    proofs.assert_reports(detector(PHOTO), own_inference(library.YOLO(path), PHOTO, imgsz=SIZE))
    assert "it is quantised" in refusal(Surrogate.of, detector)


@pytest.mark.parametrize("family", ["yolox", "nanodet", "yolov5"])
def test_other_families_refuse_these_exports(export, family):
    for path in (export("yolov8n"), export("yolov8n", nms=True), export("yolo26n", nms=False)):
        assert "; try yolo" in refusal(trompe.load_detector, f"{family}:{path}")


def test_export_without_metadata(export, tmp_path):
    import onnx

    for path in (export("yolov8n"), export("yolo26n", nms=False)):
        model = onnx.load(path)
        del model.metadata_props[:]
        onnx.save(model, bare := tmp_path / "bare.onnx")
        assert "labels=FILE" in refusal(trompe.load_detector, f"yolov8:{bare}")
        assert "; try yolo" in refusal(trompe.load_detector, f"yolox:{bare}", labels=LABELS)
        named = trompe.load_detector(f"yolov8:{bare}", labels=LABELS)
        assert named(PHOTO) == trompe.load_detector(f"yolov8:{path}")(PHOTO)


def test_wrong_options_for_an_export(export):
    name = f"yolov8:{export('yolov8n')}"
    assert "leave out size=" in refusal(trompe.load_detector, name, size=64)
    assert "3 classes, but 2 labels" in refusal(trompe.load_detector, name, labels=LABELS[:2])
    end_to_end = f"yolo26:{export('yolo26n', nms=False)}"
    assert "3 classes, but 2 labels" in refusal(trompe.load_detector, end_to_end, labels=LABELS[:2])
    detector = trompe.load_detector(name)
    plan = proofs.relabelling(detector)
    assert "leave out --loss native" in refusal(proofs.attacked, detector, plan, loss="native")


def test_a_fixed_batch_can_be_freed(export):
    detector = trompe.load_detector(f"yolov8:{export('yolov8n')},precision=float32", device="cpu")
    freed = OnnxNetwork(detector.export, detector.classes, detector.hardware, free_batch=True)
    assert freed.batch is None
    canvases = torch.from_numpy(detector.export.test_canvas(3))
    for one, other in zip(freed(canvases), Surrogate.of(detector).network(canvases), strict=True):
        torch.testing.assert_close(one.logits, other.logits, atol=1e-3, rtol=0)


def test_bad_checkpoints(library, tmp_path, monkeypatch):
    monkeypatch.setattr(library.nn.tasks, "SAFE_LOAD", False)  # as if imported before Trompe
    assert "no such file" in refusal(trompe.load_detector, "ultralytics:yolo11n.pt", base=tmp_path)
    torch.save({"model": proofs.Trap(tmp_path / "ran")}, tmp_path / "trap.pt")
    assert "weights only" in refusal(trompe.load_detector, "ultralytics:trap.pt", base=tmp_path)
    assert not (tmp_path / "ran").exists()


def test_it_disturbs_nothing_and_contacts_no_host(checkpoint, tmp_path):
    path = tmp_path / "Ann's yolov5n.pt"  # Ultralytics would rewrite this name and fetch it
    path.write_bytes(checkpoint("yolov8n").read_bytes())
    proofs.assert_undisturbed(tmp_path, f"ultralytics:{path},size=32")


@pytest.mark.cuda
def test_on_a_gpu(checkpoint, export):
    for name in (f"ultralytics:{checkpoint('yolo11n')}", f"yolo26:{export('yolo26n', nms=False)}"):
        detector = trompe.load_detector(name, device="cuda")
        proofs.assert_paths_agree(detector, score=0.1)
        proofs.assert_attack_moves_target(detector)


@pytest.mark.parametrize(
    ("architecture", "options"), [("yolov8n", ""), ("yolo26n", ",end_to_end=true")]
)
def test_it_is_hardened_into_a_checkpoint(checkpoint, tmp_path, architecture, options):
    def load(path):
        return trompe.load_detector(f"ultralytics:{path}{options}", device="cpu")

    proofs.assert_is_hardened_and_saved(load(checkpoint(architecture)), tmp_path, load, score=0.05)

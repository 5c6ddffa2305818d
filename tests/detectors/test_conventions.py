"""What an export's shapes do not show: its pixels, its resizing, and the variants of its head."""

import re
import tempfile
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from detectors import graphs, proofs, references
from detectors.graphs import constant_graph, make
from detectors.proofs import PHOTO, refusal

import trompe
from trompe.detectors.surrogate import Surrogate
from trompe.detectors.tensors import as_tensor
from trompe.studies.doctor import examine
from trompe.values.boxes import iou

GREY = ("bgr", 0, 1)
UNIT = ("rgb", 0, 255)
IMAGENET = ("rgb", (123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
IMAGENET_BGR = ("bgr", IMAGENET[1][::-1], IMAGENET[2][::-1])
REAL = {
    "yolox_nano": ("yolox", GREY),
    "nanodet_m": ("nanodet", IMAGENET_BGR),
    "yolov5n": ("yolov5", UNIT),
    "fish_yolox": ("yolox", GREY),
    "fish_nanodet": ("nanodet", IMAGENET_BGR),
}
SQUARE = np.ascontiguousarray(PHOTO[:64, :64])


@pytest.fixture(scope="module")
def photograph(data):
    return trompe.load_image(min((data / "coco/val2017").iterdir()))


def load_as(model, path, options=""):
    labels = ["fish"] if "fish" in model else None
    name = f"{REAL[model][0]}:{path}{options},precision=float32"
    return trompe.load_detector(name, labels=labels, device="cpu")


def assert_same(one, other):
    proofs.assert_reports(
        one, (other.boxes, other.labels, [o.score for o in other.objects]), 1, 0.02
    )


def failures(detector, image):
    return {check.name: check.detail for check in examine(detector, image) if not check.ok}


@pytest.mark.parametrize(
    ("model", "wanted"),
    [
        ("yolox_nano", IMAGENET),
        ("yolox_nano", UNIT),
        ("yolox_nano", ("rgb", 0, 1)),
        ("nanodet_m", GREY),
        ("nanodet_m", UNIT),
        ("nanodet_m", IMAGENET),
        ("yolov5n", IMAGENET),
        ("yolov5n", GREY),
        ("fish_yolox", UNIT),
        ("fish_nanodet", GREY),
        ("fish_nanodet", ("rgb", 0, 1)),
    ],
    ids=str,
)
def test_other_pixels_are_refused_with_the_options_that_read_them(
    data, photograph, tmp_path, model, wanted
):
    source = data / f"detectors/{model}.onnx"
    path = graphs.wanting(source, tmp_path / "other.onnx", REAL[model][1], wanted)
    options = re.search(r"channels=[\w=,/.]+\d", refusal(load_as, model, path))[0]
    assert_same(load_as(model, path, f",{options}")(photograph), load_as(model, source)(photograph))


@pytest.mark.parametrize("model", REAL)
def test_real_exports_pass_and_stating_the_usual_changes_nothing(data, photograph, model):
    path, (channels, mean, std) = data / f"detectors/{model}.onnx", REAL[model][1]
    detector = load_as(model, path)
    assert "survive a mirror" in detector.check_pixels(photograph)
    mean, std = ("/".join(map(str, np.broadcast_to(levels, 3))) for levels in (mean, std))
    stated = load_as(model, path, f",channels={channels.upper()},mean={mean},std={std}")
    assert stated.fingerprint == detector.fingerprint
    assert stated(photograph) == detector(photograph)
    assert list(detector.identity) == ["weights", "family", "size", "nms", "agnostic"]


@pytest.mark.parametrize("options", [",std=255", ",channels=rgb"])
def test_stated_pixels_are_obeyed_but_doctor_fails_wrong_ones(data, photograph, options):
    detector = load_as("yolox_nano", data / "detectors/yolox_nano.onnx", options)
    assert "channels=bgr,mean=0/0/0,std=1/1/1" in failures(detector, photograph)["pixels"]


def test_stated_pixels_reach_the_surrogate(data, photograph, tmp_path):
    source = data / "detectors/yolox_nano.onnx"
    path = graphs.wanting(source, tmp_path / "legacy.onnx", GREY, IMAGENET)
    options = ",channels=rgb,mean=123.7/116.3/103.5,std=58.4/57.1/57.4,resize=stretch"
    assert not failures(load_as("yolox_nano", path, options), photograph)


def test_yolov6_is_named(data, photograph, tmp_path):
    source = data / "detectors/yolox_nano.onnx"
    path = graphs.wanting(source, tmp_path / "six.onnx", GREY, UNIT)
    assert "yolov6:" in refusal(load_as, "yolox_nano", path)
    centred = load_as("yolox_nano", source, ",resize=center")
    assert_same(trompe.load_detector(f"yolov6:{path}")(photograph), centred(photograph))


def test_the_first_images_are_tried_where_the_samples_show_nothing(data, tmp_path, monkeypatch):
    from trompe.detectors.onnx import trial

    monkeypatch.setattr(trial, "_sample", lambda _: np.zeros((9, 9, 3), np.uint8))
    fish = [trompe.load_image(path) for path in sorted((data / "fish").rglob("*.jpg"))[:4:2]]
    source = data / "detectors/fish_yolox.onnx"
    forwards, backwards = load_as("fish_yolox", source), load_as("fish_yolox", source)
    assert [*map(forwards, fish)] == [*map(backwards, fish[::-1])][::-1]
    misfed = load_as("fish_yolox", graphs.wanting(source, tmp_path / "unit.onnx", GREY, UNIT))
    assert "std=255" in refusal(misfed, fish[0])
    assert "std=255" in refusal(misfed, SQUARE)


@pytest.mark.parametrize("from_corners", [False, True])
def test_a_mirror_tells_nanodet_from_nanodet_plus(data, photograph, tmp_path, from_corners):
    source = data / "detectors/nanodet_m.onnx"
    path = graphs.in_one_output(source, tmp_path / "one.onnx", from_corners)
    detector = load_as("nanodet_m", path)
    assert detector.identity.get("resize") == ("stretch" if from_corners else None)
    expected = references.nanodet(source, photograph)[0][:1]
    assert (
        iou(expected, load_as("nanodet_m", path, ",resize=centre")(photograph).boxes).max() > 0.97
    )


def levels(strides, bins):
    """Class maps and distance maps at 64×64: a nut, two cells each way from cell (4, 4)."""
    chances = [np.zeros((1, (64 // stride) ** 2, 2)) for stride in strides]
    distances = [np.full((1, one.shape[1], 4, bins), -30.0) for one in chances]
    chances[0][0, 4 * 8 + 4, 0] = 0.9
    for level in distances:
        level[..., 2] = 30
    return chances, [level.reshape(1, -1, 4 * bins) for level in distances]


def joined(chances, distances):
    return np.concatenate([np.hstack(chances), np.hstack(distances)], 2)


def only_box(name, image=SQUARE):
    """Which both of its paths give."""
    detector = trompe.load_detector(name, labels=["nut", "bolt"], device="cpu")
    (found,) = detector(image).objects
    (candidates,) = Surrogate.of(detector).candidates([as_tensor(image, "cpu").float()])
    best = candidates.boxes[candidates.best_scores().argmax()]
    assert best.tolist() == pytest.approx(found.box, abs=0.01)
    return [round(side) for side in found.box]


@pytest.mark.parametrize("bins", [5, 8, 11, 17])
def test_the_variants_of_a_head_of_distances(tmp_path, bins):
    three, four = levels((8, 16, 32), bins), levels((8, 16, 32, 64), bins)
    split = constant_graph(tmp_path / "split.onnx", *three[0], *three[1])
    assert only_box(f"nanodet:{split}") == [20, 20, 52, 52]
    bare = constant_graph(tmp_path / "bare.onnx", *(one[0] for one in three[0] + three[1]))
    assert only_box(f"nanodet:{bare}") == [20, 20, 52, 52]
    for maps in (three, four):
        plus = constant_graph(tmp_path / "plus.onnx", joined(*maps))
        assert only_box(f"nanodet:{plus}") == [16, 16, 48, 48]
        assert only_box(f"nanodet:{plus},cell_offset=0.5") == [20, 20, 52, 52]


def test_a_single_output_says_how_many_classes_it_has(tmp_path):
    chances, distances = levels((8, 16, 32), 11)
    path = constant_graph(tmp_path / "m.onnx", joined(chances, distances))
    assert "has 2 classes" in refusal(trompe.load_detector, f"nanodet:{path}")


def test_picodet(tmp_path):
    chances, distances = levels((8, 16, 32, 64), 8)
    path = constant_graph(tmp_path / "m.onnx", *chances, *distances)
    assert only_box(f"picodet:{path}", PHOTO[:64, :128].copy()) == [40, 20, 104, 52]
    assert "try picodet:" in refusal(only_box, f"nanodet:{path}")
    assert only_box(f"nanodet:{path},cell_offset=0.5") == [20, 20, 52, 52]
    three = constant_graph(tmp_path / "3.onnx", *chances[:3], *distances[:3], name="sqrt.tmp_")
    assert "try picodet:" in refusal(only_box, f"nanodet:{three}")


def test_each_resizing_and_each_option_has_its_own_fingerprint(tmp_path):
    name = f"nanodet:{constant_graph(tmp_path / 'm.onnx', joined(*levels((8, 16, 32, 64), 8)))}"
    tall = np.zeros((256, 192, 3), np.uint8)
    assert only_box(name, tall) == [48, 64, 144, 192]
    assert only_box(f"{name},resize=centre", tall) == [32, 64, 160, 192]
    assert only_box(f"{name},resize=corner", tall) == [64, 64, 192, 192]
    options = (
        "resize=stretch resize=centre fill=9 channels=rgb mean=1 std=2 cell_offset=0.5".split()
    )
    prints = [trompe.load_detector(f"{name},{o}", labels=["a", "b"]).fingerprint for o in options]
    assert len(set(prints)) == len(options)
    assert prints[0] == trompe.load_detector(name, labels=["a", "b"]).fingerprint


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("std=0.229/0.224/0.225", "grey levels"),
        ("mean=1/2", "one number, or three"),
        ("mean=nan", "finite"),
        ("channels=gbr", "'rgb' or 'bgr'"),
        ("resize=crop", "'stretch'"),
        ("cell_offset=0", "is for nanodet:"),
    ],
)
def test_bad_options(option, message):
    assert message in refusal(trompe.load_detector, f"yolox:absent.onnx,{option}")


def test_a_missing_sigmoid_is_named_and_can_be_supplied(tmp_path):
    rows = np.full((1, 84, 7), -9.0)
    rows[..., :4], rows[0, 4 * 8 + 4] = 0, [0, 0, np.log(4), np.log(4), 9, 9, -9]
    name = f"yolox:{constant_graph(tmp_path / 'm.onnx', rows)}"
    assert "add sigmoid=true" in refusal(only_box, name)
    assert only_box(f"{name},sigmoid=true") == [16, 16, 48, 48]


def test_300_detections_of_one_class_are_not_300_cells(tmp_path):
    rows = np.zeros((1, 300, 6))
    rows[0, 0] = [10, 20, 110, 120, 0.75, 0]
    path = constant_graph(tmp_path / "m.onnx", rows, shape=(1, 3, 192, 320))
    scene = trompe.load_detector(f"yolo26:{path}", labels=["nut"])(
        np.zeros((192, 320, 3), np.uint8)
    )
    assert scene.objects == (trompe.Object("nut", (10, 20, 110, 120), 0.75),)
    assert "try yolo26:" in refusal(trompe.load_detector, f"yolox:{path}", labels=["nut"])


def behind(path, *steps, opset=13, side=64):
    """A seeded YOLOX head behind these steps, each an operation, more inputs and attributes."""
    rng, nodes, latest = np.random.default_rng(0), [], "images"
    weights = graphs.constants(
        small=np.float32(0.02),
        high=np.float32(3),
        twice=np.float32([1, 1, 2, 2]),
        kernel=np.float32(rng.normal(0, 0.3, (3, 3, 2, 3))),
        head=np.float32(rng.normal(0, 0.3, (7, 3, 1, 1))),
        flat=[1, 7, -1],
        sizes=[4, 3],
    )
    for number, (kind, inputs, attributes) in enumerate([("Mul", ["small"], {}), *steps]):
        nodes.append(make.make_node(kind, [latest, *inputs], [f"step{number}"], **attributes))
        latest = f"step{number}"
    for s in (8, 16, 32):
        nodes += [
            make.make_node("MaxPool", [latest], [f"pool{s}"], kernel_shape=[s, s], strides=[s, s]),
            make.make_node("Conv", [f"pool{s}", "head"], [f"map{s}"]),
            make.make_node("Reshape", [f"map{s}", "flat"], [f"level{s}"]),
        ]
    nodes += [
        make.make_node("Concat", ["level8", "level16", "level32"], ["levels"], axis=2),
        make.make_node("Transpose", ["levels"], ["rows"], perm=[0, 2, 1]),
        make.make_node("Sigmoid", ["rows"], ["output"]),
    ]
    return graphs.saved(path, nodes, ["output"], (1, 3, side, side), weights, opset)


UPSAMPLE = ("Resize", ["", "twice"], {"nearest_mode": "floor"})
LINEAR = {"mode": "linear", "coordinate_transformation_mode": "asymmetric"}
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 2]}


@pytest.mark.parametrize(
    "steps",
    [
        [("Clip", ["", "high"], {})],
        [("Clip", ["high", ""], {})],
        [("Conv", ["kernel"], {"auto_pad": "SAME_UPPER"})],
        [("Conv", ["kernel"], {"auto_pad": "SAME_LOWER", "strides": [2, 2]}), UPSAMPLE],
        [("MaxPool", [], {"auto_pad": "SAME_UPPER", **WINDOW}), UPSAMPLE],
        [("AveragePool", [], {"auto_pad": "SAME_LOWER", **WINDOW}), UPSAMPLE],
        [("AveragePool", [], {"pads": [0, 0, 1, 0], "count_include_pad": 1, **WINDOW}), UPSAMPLE],
        [("SpaceToDepth", [], {"blocksize": 2}), ("DepthToSpace", [], {"blocksize": 2})],
        [("MaxPool", [], {"pads": [0, 0, 1, 0], **WINDOW}), ("Resize", ["", "twice"], LINEAR)],
        [("Mish", [], {}), ("Gelu", [], {"approximate": "tanh"})],
    ],
    ids=lambda steps: f"{steps[0][0]}-{steps[0][2].get('auto_pad')}",
)
def test_forms_that_onnx2torch_lacks_give_onnxruntimes_answer(tmp_path, steps):
    path = behind(tmp_path / "m.onnx", *steps, opset=20)
    detector = trompe.load_detector(f"yolox:{path},precision=float32", labels=["a", "b"])
    surrogate = Surrogate.of(detector)
    (ours,) = surrogate.candidates([as_tensor(SQUARE, surrogate.device).float()])
    (theirs,) = references._run(path, SQUARE[..., ::-1])
    torch.testing.assert_close(ours.logits.cpu(), torch.tensor(theirs[:, 5:]).float())
    assert proofs.gradient(surrogate, SQUARE).norm() > 0


def test_an_untrained_network_is_not_refused(tmp_path):
    path = behind(tmp_path / "m.onnx", ("Conv", ["kernel"], {"auto_pad": "SAME_UPPER"}), side=256)
    trompe.load_detector(f"yolox:{path}", labels=["a", "b"])(PHOTO)


def test_a_failed_conversion_names_its_cause(tmp_path, monkeypatch):
    def failure(*steps):
        name = f"yolox:{behind(tmp_path / 'm.onnx', *steps)}"
        return refusal(Surrogate.of, trompe.load_detector(name, labels=["a", "b"]))

    message = failure(("LpPool", [], {"kernel_shape": [1, 1]}))
    assert "LpPool" in message and "float32" not in message
    monkeypatch.setattr("trompe.detectors.onnx.conversion._own_operation", lambda *_: None)
    assert "other answers" in failure(("MaxPool", [], {"pads": [0, 0, 1, 0], **WINDOW}), UPSAMPLE)
    monkeypatch.setattr(tempfile, "TemporaryDirectory", lambda: nullcontext(tmp_path / "gone"))
    assert re.search("cannot write a copy in .*No such file or directory$", failure())

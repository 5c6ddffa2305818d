import copy
import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
import transformers as hf
from detectors import proofs, references
from detectors.proofs import PHOTO, TALL, refusal

import trompe
from trompe.detectors.surrogate import Surrogate
from trompe.detectors.tensors import as_tensor
from trompe.values.images import coffee, resized

NAMES = ["N/A", "person", "cup", "N/A", "zebra"]
SMALL = {
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 32,
    "decoder_ffn_dim": 32,
    "num_queries": 20,
}
ANY_SIZE = {"size": {"shortest_edge": 96, "longest_edge": 160}}


def resnet(config, *stages):
    widths = {"embedding_size": 8, "hidden_sizes": [16, 16, 32, 32], "depths": [1] * 4}
    return {"backbone_config": config(**widths, out_indices=list(stages))}


FAMILIES = {
    "detr": lambda **names: (
        hf.DetrConfig(**resnet(hf.ResNetConfig, 4), **SMALL, **names),
        hf.DetrImageProcessor(**ANY_SIZE),
    ),
    "yolos": lambda **names: (
        hf.YolosConfig(
            hidden_size=32,
            num_hidden_layers=2,
            num_attention_heads=2,
            intermediate_size=32,
            image_size=[96, 160],
            num_detection_tokens=20,
            **names,
        ),
        hf.YolosImageProcessor(**ANY_SIZE),
    ),
    "rt_detr": lambda **names: (
        hf.RTDetrConfig(
            **resnet(hf.RTDetrResNetConfig, 2, 3, 4),
            encoder_in_channels=[16, 32, 32],
            encoder_hidden_dim=32,
            decoder_in_channels=[32] * 3,
            **SMALL,
            **names,
        ),
        hf.RTDetrImageProcessor(size={"height": 128, "width": 96}),
    ),
    "deformable_detr": lambda **names: (
        hf.DeformableDetrConfig(**resnet(hf.ResNetConfig, 2, 3, 4), **SMALL, **names),
        hf.DeformableDetrImageProcessor(**ANY_SIZE),
    ),
}


def saved(family, folder):
    torch.manual_seed(0)
    config, processor = FAMILIES[family](id2label=dict(enumerate(NAMES)))
    model = hf.AutoModelForObjectDetection.from_config(config)
    for name, weight in model.named_parameters():
        if "detection_tokens" in name or "query_position" in name:
            torch.nn.init.normal_(weight, std=2)
        elif weight.ndim == 2 and "sampling_offsets" not in name:
            torch.nn.init.normal_(weight, std=weight.shape[1] ** -0.5)
    layers = [
        layer
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear) and "class" in name and layer.out_features < 8
    ]
    inputs = processor(PHOTO, return_tensors="pt")
    proofs.enliven(model, lambda: model(**inputs), {layers[-1]: (-1, 2.5)})
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    detector = trompe.load_detector(f"hf:{folder},precision=float32", device="cpu")
    return SimpleNamespace(
        family=family, folder=folder, model=model, processor=processor, detector=detector
    )


@pytest.fixture(scope="module", params=FAMILIES)
def tiny(request, tmp_path_factory):
    return saved(request.param, tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="module")
def detr(tmp_path_factory):
    return saved("detr", tmp_path_factory.mktemp("one"))


def test_victim_reports_what_the_library_does(tiny):
    threshold = 0.7 if tiny.family in ("detr", "yolos") else 0.5
    for image in (PHOTO, TALL):
        expected = references.transformers(tiny.model, tiny.processor, image, threshold)
        proofs.assert_reports(tiny.detector(image), expected)
    assert tiny.detector.labels == ("person", "cup", "zebra")


def test_surrogate(tiny):
    halved = trompe.load_detector(f"hf:{tiny.folder},precision=bfloat16", device="cpu")
    # Untrained, RT-DETR picks other queries if resizing rounds one pixel otherwise.
    image = resized(PHOTO, 96, 128) if tiny.family == "rt_detr" else PHOTO
    proofs.assert_is_surrogate(tiny.detector, halved, image)
    proofs.assert_attack_moves_target(tiny.detector)
    proofs.assert_native_loss_falls(tiny.detector)
    assert proofs.attacked(halved, proofs.relabelling(halved), steps=1, loss="native").any()


def test_norms_are_folded(tiny):
    def norms(model):
        return sum(type(layer).__name__.endswith("BatchNorm2d") for layer in model.modules())

    assert norms(tiny.model) > 0 or tiny.family == "yolos"
    assert norms(Surrogate.of(tiny.detector).network.model) == 0


def test_wrapped_model_is_left_alone(detr):
    model = hf.AutoModelForObjectDetection.from_pretrained(detr.folder).train()
    before = proofs.state_of(model)
    wrapped = trompe.wrap(model, detr.processor, device="cpu")
    proofs.attacked(wrapped, proofs.relabelling(wrapped), steps=1, loss="native")
    assert wrapped(PHOTO) == detr.detector(PHOTO)
    assert proofs.state_of(model) == before
    assert "wrap(model, processor)" in refusal(trompe.wrap, model)


def test_size_replaces_the_shorter_side(detr):
    smaller = trompe.load_detector(f"hf:{detr.folder},size=64,precision=float32", device="cpu")
    assert Surrogate.of(smaller).network.frame(100, 150).size == (64, 96)
    assert smaller.fingerprint != detr.detector.fingerprint
    assert "size" in refusal(trompe.load_detector, f"hf:{detr.folder},size=0")


def test_boxes_are_shares_of_the_padded_canvas_that_the_processor_trains_on(detr, tmp_path):
    sizes = {"max_height": 96, "max_width": 96}
    processor = hf.DetrImageProcessor(size=sizes, pad_size={"height": 96, "width": 96})
    image, box = resized(PHOTO, 600, 400), [200, 250, 300, 350]
    objects = [{"bbox": [200, 250, 100, 100], "category_id": 2, "area": 1e4}]
    annotations = {"image_id": 0, "annotations": objects}
    (taught,) = processor(image, annotations=annotations, return_tensors="pt")["labels"]
    model = copy.deepcopy(detr.model).requires_grad_(False)  # one that has learnt just that
    for layer, bias in [
        (model.bbox_predictor.layers[-1], taught["boxes"][0].logit()),
        (model.class_labels_classifier, 9 * torch.eye(6)[2]),
    ]:
        layer.weight[:], layer.bias[:] = 0, bias
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    for options in ("", ",size=192"):
        detector = trompe.load_detector(f"hf:{tmp_path}{options},precision=float32", device="cpu")
        assert detector(image).objects[0].box == pytest.approx(box, abs=0.1)
        (found,) = Surrogate.of(detector).candidates([as_tensor(image, "cpu").float()])
        assert found.boxes[0].tolist() == pytest.approx(box, abs=0.1)
    unpadded = trompe.load_detector(f"hf:{tmp_path},padded_boxes=false")
    assert unpadded(image).objects[0].box == pytest.approx([200, 166.7, 300, 233.3], abs=0.1)
    assert unpadded.fingerprint != trompe.load_detector(f"hf:{tmp_path}").fingerprint


@pytest.mark.parametrize(
    ("kind", "resample"), [("Detr", 2), ("Detr", 3), ("Detr", 0), ("RfDetr", 2)], ids=str
)
def test_the_surrogate_resizes_as_the_processor_does(detr, kind, resample):
    size = {"height": 48, "width": 64}
    processor = getattr(hf, f"{kind}ImageProcessor")(size=size, resample=resample)
    surrogate = Surrogate.of(trompe.wrap(detr.model, processor, device="cpu"))
    ours = surrogate.canvas(as_tensor(PHOTO, "cpu").float(), surrogate.network.frame(101, 150))
    theirs = processor(PHOTO, do_normalize=False, return_tensors="pt")["pixel_values"] * 255
    assert (ours - theirs).abs().mean() < (0.001 if kind == "RfDetr" else 0.3)


@pytest.mark.parametrize("first", [0, 1])
def test_labels_go_by_their_numbers(tiny, first):
    model = copy.deepcopy(tiny.model)
    model.config.id2label = {n: NAMES[n] for n in range(first, 5) if n != 3}
    assert trompe.wrap(model, tiny.processor, device="cpu")(PHOTO) == tiny.detector(PHOTO)


def test_lw_detrs_native_loss_is_finite_where_a_chance_rounds_to_one():
    torch.manual_seed(0)
    backbone = hf.LwDetrViTConfig(
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        image_size=128,
        num_windows=4,
        out_indices=[1],
    )
    config = hf.LwDetrConfig(
        backbone_config=backbone,
        projector_scale_factors=[1.0],
        d_model=32,
        decoder_layers=2,
        decoder_ffn_dim=32,
        num_queries=10,
        group_detr=1,
        id2label=dict(enumerate(["person", "cup"])),
    )
    model = hf.LwDetrForObjectDetection(config)
    torch.nn.init.constant_(model.class_embed.bias, 8)
    processor = hf.DeformableDetrImageProcessor(size={"height": 128, "width": 128})
    pixels = as_tensor(PHOTO, "cpu").float().requires_grad_()
    exact, halved = (
        trompe.wrap(model, processor, device="cpu", precision=precision)
        for precision in ("float32", "bfloat16")
    )
    plan = proofs.relabelling(exact)
    expected, loss = (Surrogate.of(one).training_loss(pixels, plan) for one in (exact, halved))
    assert loss.item() == pytest.approx(expected.item(), rel=0.05)
    assert torch.autograd.grad(loss, pixels)[0].isfinite().all()


def test_a_folder_that_names_its_backbone_contacts_no_host(tmp_path):
    named = {"backbone": "test_resnet", "backbone_kwargs": {"out_indices": [4]}}
    backbone = hf.TimmBackboneConfig(backbone=named["backbone"], **named["backbone_kwargs"])
    hf.DetrForObjectDetection(hf.DetrConfig(backbone_config=backbone, **SMALL)).save_pretrained(
        tmp_path
    )
    hf.DetrImageProcessor(**ANY_SIZE).save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text()) | named | {"backbone_config": None}
    (tmp_path / "config.json").write_text(json.dumps(config))
    proofs.assert_undisturbed(tmp_path, f"hf:{tmp_path}")
    (tmp_path / "config.json").write_text(json.dumps(config | {"backbone": "someone/absent"}))
    assert "hf download someone/absent" in refusal(trompe.load_detector, f"hf:{tmp_path}")


def test_loading_is_silent_and_leaves_the_logging_as_it_was(detr, capfd):
    logging = hf.utils.logging
    logging.set_verbosity_warning()
    logging.enable_progress_bar()
    capfd.readouterr()
    trompe.load_detector(f"hf:{detr.folder}").detect(PHOTO)
    assert capfd.readouterr() == ("", "")
    assert (logging.get_verbosity(), logging.is_progress_bar_enabled()) == (logging.WARNING, True)


def test_a_model_with_no_trained_head_is_refused(detr, tmp_path):
    detr.model.model.save_pretrained(tmp_path)
    detr.processor.save_pretrained(tmp_path)
    assert "has no weights for" in refusal(trompe.load_detector, f"hf:{tmp_path}")


def test_code_in_a_model_is_never_run(detr, tmp_path):
    folder = shutil.copytree(detr.folder, tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    classes = {"AutoConfig": "own.Config", "AutoModelForObjectDetection": "own.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    assert "custom code" in refusal(trompe.load_detector, f"hf:{folder}")
    assert not (tmp_path / "ran").exists()


def test_wrong_paths(detr):
    assert "no such folder" in refusal(trompe.load_detector, "hf:./nowhere")
    assert "name the folder" in refusal(trompe.load_detector, f"hf:{detr.folder}/config.json")


def test_offline_a_cached_model_is_silent_and_another_gets_one_line(detr, tmp_path):
    cached = tmp_path / "models--someone--cached"
    shutil.copytree(detr.folder, cached / "snapshots" / ("0" * 40))
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text("0" * 40)
    script = (
        "from trompe.cli import run\n"
        "for name in 'cached', 'absent': run(['doctor', '--detector', f'hf:someone/{name}'])"
    )
    settings = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", script], env=settings, capture_output=True, text=True
    )
    assert "3 (person, cup, zebra)" in done.stdout
    (line,) = done.stderr.splitlines()
    assert "someone/absent is not cached" in line


def test_real_detr_sees_the_cup():
    from huggingface_hub import try_to_load_from_cache

    if not try_to_load_from_cache("facebook/detr-resnet-50", "config.json"):
        pytest.skip("DETR is not downloaded")
    detector = trompe.load_detector("hf:facebook/detr-resnet-50,size=400")
    assert "N/A" in detector.classes and "N/A" not in detector.labels
    assert {"cup", "spoon"} <= set(detector(coffee()).labels)
    proofs.assert_paths_agree(detector, coffee(), score=0.1)


def test_on_a_gpu(tiny, gpu):
    if gpu != "cuda" and tiny.family not in ("detr", "yolos"):
        pytest.skip("its own layers need what the pretend device lacks")
    detector = trompe.load_detector(f"hf:{tiny.folder}", device=gpu)
    proofs.assert_paths_agree(detector, score=0.1)
    proofs.assert_attack_moves_target(detector)


def test_it_is_hardened_into_a_folder(tiny, tmp_path):
    def load(path):
        return trompe.load_detector(f"hf:{path}", device="cpu")

    proofs.assert_is_hardened_and_saved(tiny.detector, tmp_path, load, score=0.02)

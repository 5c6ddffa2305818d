"""OWL-ViT, OWLv2 and Grounding DINO on seeded weights, against transformers' own inference."""

import string
from types import SimpleNamespace

import PIL.Image
import pytest
import torch
import transformers as hf
from detectors import proofs
from detectors.proofs import PHOTO, TALL, refusal

import trompe

LABELS = ["person", "Wine_Glass", "zebra"]
LAYERS = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
SQUARE = {"size": {"height": 96, "width": 96}}


def owl(config, processor, images):
    letters = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    words = ["!", *letters, "<|startoftext|>", "<|endoftext|>"]
    vocabulary = {word: at for at, word in enumerate(words)}
    text = LAYERS | {"vocab_size": len(words), "max_position_embeddings": 24}
    text |= {"bos_token_id": len(words) - 2, "eos_token_id": len(words) - 1}
    vision = LAYERS | {"image_size": 96, "patch_size": 16}
    tokenizer = hf.CLIPTokenizer(vocabulary, [], pad_token="!", model_max_length=24)
    return config(text_config=text, vision_config=vision, projection_dim=32), processor(
        images, tokenizer
    )


def grounding_dino():
    # The model knows BERT's numbers for its separators.
    special = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: "."}
    special |= dict(enumerate(["person", "wine", "glass", "zebra"], start=200))
    tokenizer = hf.BertTokenizer({special.get(at, f"[{at}]"): at for at in range(1013)})
    sizes = {"d_model": 32, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "num_queries": 20}
    config = hf.GroundingDinoConfig(
        backbone_config=hf.SwinConfig(
            embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, out_indices=[2, 3, 4]
        ),
        text_config=LAYERS | {"vocab_size": 1013, "model_type": "bert"},
        encoder_layers=1,
        decoder_layers=2,
        max_text_len=16,
        **sizes,
    )
    images = hf.GroundingDinoImageProcessor(size={"shortest_edge": 101, "longest_edge": 160})
    return config, hf.GroundingDinoProcessor(images, tokenizer)


FAMILIES = {
    "owlvit": lambda: owl(hf.OwlViTConfig, hf.OwlViTProcessor, hf.OwlViTImageProcessor(**SQUARE)),
    "owlv2": lambda: owl(hf.Owlv2Config, hf.Owlv2Processor, hf.Owlv2ImageProcessor(**SQUARE)),
    "grounding-dino": grounding_dino,
}


@pytest.fixture(scope="module", params=FAMILIES)
def tiny(request, tmp_path_factory):
    torch.manual_seed(0)
    config, processor = FAMILIES[request.param]()
    model = hf.AutoModelForZeroShotObjectDetection.from_config(config).eval()
    for name, weight in model.named_parameters():
        if weight.ndim == 2 and "sampling_offsets" not in name and "embedding" not in name:
            torch.nn.init.normal_(weight, std=weight.shape[1] ** -0.5)
        if name == "model.decoder.layer_norm.weight":  # or every score would be 0 or 1
            torch.nn.init.constant_(weight, 0.2)
    folder = tmp_path_factory.mktemp(request.param)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    detector = trompe.load_detector(f"hf:{folder},precision=float32", labels=LABELS, device="cpu")
    return SimpleNamespace(folder=folder, model=model, processor=processor, detector=detector)


@torch.no_grad()
def own_inference(tiny, image):
    is_owl, picture = tiny.detector.is_owl, PIL.Image.fromarray(image)
    text = ["a photo of a " * is_owl + name for name in ("person", "wine glass", "zebra")]
    inputs = tiny.processor(images=picture, text=[text], return_tensors="pt")
    outputs = tiny.model(**inputs)
    (found,) = tiny.processor.post_process_grounded_object_detection(
        outputs, target_sizes=[image.shape[:2]]
    )
    if is_owl:
        return found["boxes"], [LABELS[at] for at in found["labels"]], found["scores"]
    best = outputs.logits[0].max(1)
    words = tiny.processor.tokenizer.convert_ids_to_tokens(inputs["input_ids"][0])
    named = {"person": "person", "wine": "Wine_Glass", "glass": "Wine_Glass", "zebra": "zebra"}
    labels = [named.get(words[at]) for at in best.indices[best.values.sigmoid() > 0.25]]
    return found["boxes"], labels, found["scores"]


@pytest.mark.parametrize("image", [PHOTO, TALL], ids=["wide", "tall"])
def test_victim_reports_what_the_library_does(tiny, image):
    scene, (boxes, labels, scores) = tiny.detector(image), own_inference(tiny, image)
    boxes = boxes.numpy().clip(0, image.shape[1::-1] * 2)
    # Untrained, Grounding DINO also gives boxes to its caption's full stops, which are no label.
    expected = [row for row in zip(labels, boxes, scores.tolist(), strict=True) if row[0]]
    assert 1 < len(expected) <= len(scene.objects) <= len(labels)
    for label, box, score in expected:
        near = [o for o in scene.objects if o.label == label and abs(o.box - box).max() < 0.05]
        assert min(abs(found.score - score) for found in near) < 1e-4


def test_surrogate(tiny):
    proofs.assert_paths_agree(tiny.detector)
    assert proofs.gradient(proofs.Surrogate.of(tiny.detector)).norm() > 0
    proofs.assert_attack_moves_target(tiny.detector)
    assert trompe.wrap(tiny.model, tiny.processor, labels=LABELS)(PHOTO) == tiny.detector(PHOTO)


def test_sizes_and_labels_that_it_cannot_take_are_refused(tiny):
    if tiny.detector.is_owl:
        assert "multiple of 16" in refusal(trompe.load_detector, f"hf:{tiny.folder},size=70")
        assert (
            len(trompe.load_detector(f"hf:{tiny.folder},size=64,threshold=0")(PHOTO).objects) == 16
        )
    else:
        assert "the model reads 16" in refusal(trompe.load_detector, f"hf:{tiny.folder}")


def test_it_is_hardened_into_a_folder(tiny, tmp_path):
    def load(path):
        return trompe.load_detector(f"hf:{path}", labels=LABELS, device="cpu")

    proofs.assert_is_hardened_and_saved(tiny.detector, tmp_path, load, score=0.02)

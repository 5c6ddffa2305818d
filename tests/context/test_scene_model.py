import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from context.made_up import ANIMALS, context_of, dataset_of, random_scene, row_of
from context.towns import SIZES, placed, town, town_dataset
from hypothesis import given, strategies as st

from trompe.context import CONTEXT_FORMAT, build_context, load_context, save_context
from trompe.context.scene_model import in_shares, questions_about
from trompe.context.scene_network import ABSENT, Inputs, inputs, logits
from trompe.errors import TrompeError

COCO = load_context()


def as_arrays(scene, model):
    labels = np.array([model.labels.positions(scene.labels)])
    return labels, *in_shares(scene.boxes[None], scene.width, scene.height)


def questions(scene, model):
    every = np.arange(len(scene.objects))
    return questions_about(0 * every, every, *as_arrays(scene, model))


def test_it_tells_labels_by_shape_and_by_company():
    model = town().scene_model
    for labels in (("cow", "hen", "farmer"), ("desk", "mug", "clerk")):
        chances = np.exp(model.log_chances(questions(placed(*labels), model)))
        assert (chances[range(3), model.labels.positions(labels)] > 0.8).all()
    alone = np.exp(model.log_chances(questions(placed("hen"), model)))[0]
    assert alone[model.labels.positions(["hen", "mug"])] == pytest.approx([0.5, 0.5], abs=0.2)


def test_arrays_and_tensors_give_the_same_logits():
    model = COCO.scene_model
    seen = inputs(questions(random_scene(np.random.default_rng(0), COCO.labels, 9), model), 80)
    weights = {name: array.astype(np.float32) for name, array in model.weights.items()}
    tensors = {name: torch.from_numpy(array) for name, array in weights.items()}
    by_torch = logits(
        tensors, Inputs(*map(torch.from_numpy, seen)), torch.relu, torch.nn.functional.embedding
    )
    np.testing.assert_allclose(by_torch, logits(weights, seen), atol=1e-3)


@given(st.integers(0, 2**32), st.integers(1, 60))
def test_order_and_empty_places_change_nothing(seed, size):
    rng, model = np.random.default_rng(seed), COCO.scene_model
    labels, boxes, aspect = as_arrays(random_scene(rng, COCO.labels, size), model)
    order = rng.permutation(size + 3)
    padded = np.c_[labels, [[ABSENT] * 3]], np.concatenate([boxes, boxes[:, [0, 0, 0]]], axis=1)
    shuffled = model.surprises(padded[0][:, order], padded[1][:, order], aspect)
    assert shuffled.scores == pytest.approx(model.surprises(labels, boxes, aspect).scores, abs=1e-3)


def test_the_label_asked_about_is_not_told():
    model = COCO.scene_model
    cat, bus = (questions(row_of(label, "cup", "dog"), model) for label in ("cat", "bus"))
    assert (model.log_chances(cat)[0] == model.log_chances(bus)[0]).all()


def test_training_follows_its_seed_and_leaves_the_callers_state():
    def state():
        generators = random.getstate(), np.random.get_state()[1].tobytes()
        return generators, torch.get_rng_state().tolist(), torch.get_num_threads()

    before, dataset = state(), town_dataset(120)
    with torch.inference_mode():
        first = build_context(dataset, name="town")
    again, other = (build_context(dataset, name="town", seed=seed) for seed in (0, 1))
    assert first.scene_model.digest == again.scene_model.digest != other.scene_model.digest
    assert state() == before


def test_the_contexts_digest_leaves_the_model_out():
    plain = build_context(town_dataset(), name="town", scene_model=False)
    assert plain.scene_model is None and not plain.notes and plain.digest == town().digest
    assert (COCO.digest, load_context("voc").digest) == ("ed35c53ad3b87dde", "8f04899906c64bd5")


def test_it_is_saved_and_respelt_with_its_context(tmp_path):
    save_context(town(), tmp_path / "town")
    opened = load_context(tmp_path / "town")
    assert opened.scene_model.digest == town().scene_model.digest
    assert opened.scene_model.threshold == town().scene_model.threshold
    assert "couch" in list(load_context("voc").fitted_to(COCO.labels).scene_model.labels)


@pytest.mark.parametrize("name", ["scene_label", "scene_first", "scene_held_out"])
def test_a_damaged_model_is_refused(tmp_path, name):
    header = {"name": "town", "labels": list(SIZES), "notes": []}
    CONTEXT_FORMAT.save(tmp_path / "bad", header, town().arrays() | {name: np.zeros(0)})
    with pytest.raises(TrompeError, match="is damaged"):
        load_context(tmp_path / "bad")


def test_data_that_cannot_support_a_model_say_why():
    rng = np.random.default_rng(0)
    noise = dataset_of([random_scene(rng, ANIMALS, 3) for _ in range(150)], ANIMALS)
    reasons = {
        "told no more of a label": build_context(noise, name="noise"),
        "one label": build_context(replace(noise, label_ids=0 * noise.label_ids), name="ants"),
        "100 images with boxes, not 1": context_of(row_of(*ANIMALS), row_of()),
    }
    for reason, context in reasons.items():
        assert context.scene_model is None and reason in context.notes[-1]

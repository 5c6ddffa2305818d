import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from context.made_up import ANIMALS, context_of, dataset_of, row_of, zoo, zoo_scenes

from trompe.context import CONTEXT_FORMAT, build_context, load_context, save_context
from trompe.context.counts import count_pairs
from trompe.datasets import load_dataset
from trompe.errors import TrompeError
from trompe.values.labels import COCO_LABELS, Labels
from trompe.values.parts import Part


def test_a_saved_context_opens_as_it_was(tmp_path):
    save_context(zoo(), tmp_path / "zoo")
    opened = load_context("zoo", base=tmp_path)
    assert opened.describe() == json.loads(json.dumps(zoo().describe()))
    assert opened.layouts.image_names[3] == "3.jpg"
    assert load_context(opened) is opened
    assert pickle.loads(pickle.dumps(opened)).labels.owner == "the context zoo"


def test_the_digest_follows_content_and_eta_but_not_spelling():
    voc = load_context("voc")
    assert voc.digest == voc.fitted_to(Labels(COCO_LABELS)).digest == voc.at(0.0).digest
    assert len({voc.digest, voc.at(1).digest, load_context("COCO").digest}) == 3
    assert context_of(row_of("ant")).digest != context_of(row_of("bee")).digest


def test_a_context_of_fewer_labels_is_respelt_with_a_note():
    detector = Labels(COCO_LABELS[::-1], "the detector")
    fitted = load_context("voc").fitted_to(detector).fitted_to(detector)
    assert "couch" in list(fitted.labels) and "couch" in fitted.cooccurrence.companions(["chair"])
    assert len(fitted.notes) == 1 and "20 labels" in fitted.notes[0]
    assert not load_context("coco").fitted_to(detector).notes


def test_any_other_mismatch_names_the_labels_and_the_command():
    with pytest.raises(TrompeError, match=r'lacks "ant".*has "pawn".*trompe context build'):
        zoo().fitted_to(Labels([*ANIMALS[1:], "pawn"], "the detector"))


def test_parts_share_no_images():
    dataset = dataset_of(zoo_scenes()[:30], ANIMALS)
    first, second = (build_context(dataset.part(Part(n, 2)), name="half") for n in (1, 2))
    assert first.shared_images(second) == 0
    assert first.shared_images(zoo()) == (first.layouts.sizes > 0).sum()
    assert first.shared_images(context_of(row_of("ant"))) == 0  # the same name, another picture
    assert first.shared_images(load_context()) is None


def test_bad_names_and_empty_annotations_are_explained(tmp_path):
    with pytest.raises(TrompeError, match='did you mean "coco"'):
        load_context("cocoo")
    with pytest.raises(TrompeError, match="no such file"):
        load_context(tmp_path / "coco")
    with pytest.raises(TrompeError, match="no boxes"):
        context_of(row_of())


@pytest.mark.parametrize("name", ["cooccurrence", "means", "starts", "label_ids"])
def test_arrays_that_do_not_fit_together_are_refused(tmp_path, name):
    arrays = zoo().arrays()
    arrays[name] = arrays[name][1:]
    CONTEXT_FORMAT.save(tmp_path / "bad", {"name": "zoo", "labels": ANIMALS, "notes": []}, arrays)
    with pytest.raises(TrompeError, match="is damaged"):
        load_context(tmp_path / "bad")


def test_the_built_in_voc_context_is_what_the_annotations_give(data):
    dataset = load_dataset(data / "VOC2007", "trainval")
    vectors = data / "vectors/coco_word2vec.txt"
    built = build_context(dataset, name="voc", layouts=False, vectors=vectors)
    shipped = load_context("voc")
    assert built.labels == shipped.labels and built.arrays().keys() == shipped.arrays().keys()
    # Training rounds differently from one processor to the next.
    assert built.scene_model.threshold == pytest.approx(shipped.scene_model.threshold, abs=0.3)
    for name, array in replace(shipped, scene_model=None).arrays().items():
        np.testing.assert_allclose(built.arrays()[name], array, atol=1e-5, err_msg=name)


def test_the_built_in_coco_counts_are_what_the_annotations_give(data):
    from scipy.sparse import csr_array

    dataset = load_dataset(data / "coco/annotations/instances_train2017.json.gz")
    rows = (1 - dataset.crowd.astype(np.int64), dataset.label_ids, dataset.starts)
    numbers = csr_array(rows, shape=(len(dataset), 80))
    assert dataset.labels == load_context().labels
    assert (count_pairs(numbers) == load_context().cooccurrence.counts).all()

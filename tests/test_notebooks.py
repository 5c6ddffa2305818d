"""What a researcher hands in and takes out, in Python."""

import json

import numpy as np
import pytest
import torch

import toy
import trompe

IMAGES = [toy.picture(labels, seed)[0] for seed, labels in enumerate((["cup"], ["cup", "zebra"]))]


def test_a_list_or_a_batch_gives_a_list(toy_world):
    detector, batch = trompe.wrap(toy.Toy()), torch.tensor(np.stack(IMAGES)).permute(0, 3, 1, 2)
    assert detector(IMAGES) == detector(batch / 255) == [detector(image) for image in IMAGES]
    guarded = trompe.Guarded(detector, context=toy_world.context)
    assert [found.flagged for _, found in guarded(batch)] == [False, True]
    results = trompe.attack(batch, trompe.Request(hide="cup"), detector, eps=8 / 255)
    for result, image in zip(results, IMAGES, strict=True):
        assert np.array_equal(image + result.perturbation, result.image)
        assert 0 < -result.perturbation.min() <= 8


def test_a_scene_is_a_sequence_with_scores_and_a_picture():
    scene = trompe.wrap(toy.Toy())(IMAGES[1])
    assert (len(scene), scene[0], [o.score for o in scene]) == (
        2,
        scene.objects[0],
        [*scene.scores],
    )
    assert (np.array(scene.picture(IMAGES[1])) != IMAGES[1]).any()


@pytest.mark.parametrize("count", [0, 2])
def test_a_scene_goes_to_other_libraries_and_back(count):
    supervision = pytest.importorskip("supervision")
    pytest.importorskip("trompe.detectors.ultralytics").import_ultralytics()
    objects = [
        trompe.Object("zebra", (1, 2, 30, 40), 0.75),
        trompe.Object("cup", (5, 5, 9, 9), 0.5),
    ]
    scene = trompe.Scene(96, 64, objects[:count])
    theirs = scene.to_ultralytics(IMAGES[0], toy.LABELS)
    detections = supervision.Detections.from_ultralytics(theirs)
    assert detections.class_id.tolist() == [3, 1][:count]
    assert trompe.Scene.from_ultralytics([theirs]) == scene
    for one in (detections, scene.to_supervision()):
        assert trompe.Scene.from_supervision(one, 96, 64) == scene


def test_detections_without_names_need_labels():
    supervision = pytest.importorskip("supervision")
    bare = supervision.Detections(np.array([[0.0, 0, 4, 4]]), class_id=np.array([1]))
    assert trompe.Scene.from_supervision(bare, 9, 9, toy.LABELS).labels == ["cup"]
    with pytest.raises(trompe.TrompeError, match="labels="):
        trompe.Scene.from_supervision(bare, 9, 9)


def test_a_saved_scene_is_loaded_and_checked(tmp_path):
    def checked(*labels):
        objects = [{"label": label, "box": [0, 0, 4, 4]} for label in labels]
        (path := tmp_path / "scene.json").write_text(
            json.dumps({"width": 9, "height": 9, "objects": objects})
        )
        return trompe.check_scene(trompe.load_scene(path))

    assert (checked("cup", "spoon").flagged, checked("zebra", "spoon").flagged) == (False, True)
    with pytest.raises(trompe.TrompeError, match="zebra"):
        checked("zebr")


def test_a_study_is_a_dict_with_functions_and_models_in_it(toy_world, tmp_path):
    def crowded(scene):
        return trompe.Finding(len(scene) > 0, len(scene), "there is something")

    study = {
        "images": toy_world.images,
        "context": trompe.load_context(toy_world.context),
        "cases": np.int64(2),
        "eps": [8 / 255],
        "surrogates": (model := toy.Toy()),
        "victims": [model, toy.Toy(gain=1.1)],
        "defences": [crowded],
        "requests": [trompe.Request("random", "largest")],
        "methods": [{"perturber": "whitebox", "steps": 5}],
    }
    results = trompe.study(study, tmp_path / "run", workers=2)
    assert [(row["victim"], row["eps"]) for row in results.rows] == [("Toy", 8), ("Toy (2)", 8)] * 2
    assert all("crowded" in row["defences"] for row in results.rows)
    with pytest.raises(trompe.TrompeError, match="cannot be sent"):
        trompe.study(study | {"cases": 3}, tmp_path / "run", cluster="local")


def test_a_study_never_tests_a_defence_on_its_own_calibration_images(toy_world, tmp_path):
    paths = sorted(toy_world.images.glob("*.png"))
    settings = {"defence": "clique", "context": toy_world.context}
    (fitted := trompe.calibrate(paths[3:], toy_world.detector, **settings)).save(tmp_path / "c.cal")
    study = {"images": toy_world.images, "context": toy_world.context, "cases": 5}
    study |= {"surrogates": toy_world.detector, "defences": f"clique,calibration={tmp_path}/c.cal"}
    study |= {"requests": {"hide": "all"}, "methods": {"perturber": "noise"}}
    pictures = {case["picture"] for case in trompe.study(study, tmp_path / "run").cases.values()}
    assert (len(pictures), pictures & set(fitted.images)) == (3, set())

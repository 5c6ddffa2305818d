import json

import numpy as np
import pytest

import trompe
from trompe.detectors import prototypes
from trompe.engine.setup import DEFAULT_BACKBONES
from trompe.values.images import save_image
from trompe.values.labels import COCO_LABELS

COLOURS = {"brick": (200, 40, 30), "leaf": (20, 180, 60), "pond": (10, 90, 220)}


def squares(folder, labels):
    """A photograph a label, with a crowd of another colour, and one whose file is absent."""
    images, annotations = [], []
    for number, label in enumerate([*labels, labels[0]]):
        images.append({"id": number, "file_name": f"{number}.png", "width": 90, "height": 60})
        for box, crowd in (([40, 0, 50, 60], 1), ([5, 10, 30, 30], 0)):
            owner = {"image_id": number, "category_id": labels.index(label)}
            annotations.append({"id": len(annotations), "bbox": box, "iscrowd": crowd} | owner)
        if number < len(labels):
            image = np.full((60, 90, 3), 255, np.uint8)
            image[10:40, 5:35] = COLOURS[label]
            save_image(folder / f"{number}.png", image)
    categories = [{"id": at, "name": name} for at, name in enumerate(labels)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "_annotations.coco.json").write_text(json.dumps(document))
    return trompe.load_dataset(folder)


def colours(crop):
    return np.float32(crop[::16, ::16]).reshape(-1, 3)


def test_a_prototype_is_the_shrunk_discriminant_of_its_objects(tmp_path):
    found = prototypes.measured([squares(tmp_path, [*COLOURS])], colours)
    means = np.array([*COLOURS.values()], float)
    spread = np.cov(means.T, bias=True)
    for label, offset in zip(COLOURS, means - means.mean(0), strict=True):
        expected = np.linalg.inv(spread + 10 * np.trace(spread) / 3 * np.eye(3)) @ offset
        ours = found.direction(label.upper())
        assert ours / np.linalg.norm(ours) == pytest.approx(
            expected / np.linalg.norm(expected), abs=2e-3
        )
    assert not found.direction("sprocket").any()


def test_one_label_has_nothing_to_stand_out_from(tmp_path):
    with pytest.raises(trompe.TrompeError, match="at least two labels"):
        prototypes.measured([squares(tmp_path, ["leaf"])], colours)


@pytest.mark.parametrize("name", DEFAULT_BACKBONES)
def test_the_default_backbones_know_cocos_labels(name):
    known = prototypes.built_in(name.removeprefix("timm:"))
    assert set(COCO_LABELS) - set(known.labels) == {"hair drier"}

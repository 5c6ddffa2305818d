import json

import pytest
from studies.lab import SINGLE, ZQA, Lab

import toy
import trompe
from trompe.values.images import save_image

HOSTILE = ["<script>document.title='run'</script>", "=1+1", r"$x_{1}\input|&"]

DETECTOR = f"""
import toy

def detector(seed=0):
    return toy.Toy(seed, labels={HOSTILE!r})
"""


@pytest.fixture(scope="session")
def studied(tmp_path_factory, toy_world):
    """A finished study with annotations, two methods, two budgets and two victims. Read only."""
    lab = Lab(tmp_path_factory.mktemp("studied"), toy_world)
    victims = [lab.toy, f"{lab.toy},gain=0.75"]
    lab.run(
        cases=8, annotations=lab.annotations, victims=victims, eps=[3, 10], methods=[SINGLE, ZQA]
    )
    return lab


@pytest.fixture(scope="session")
def hostile(tmp_path_factory, toy_world):
    """A study in which every name that a user chooses looks like code. Read only."""
    lab = Lab(tmp_path_factory.mktemp("hostile"), toy_world)
    (lab.folder / "images").mkdir()
    images, annotations = [], []
    for number, name in enumerate(["<img src=x onerror=alert(1)>.png", '=1+1".png']):
        labels = HOSTILE[number : number + 2]
        image, boxes = toy.picture(labels, number)
        save_image(lab.folder / "images" / name, image)
        images.append({"id": number, "file_name": name, "width": 96, "height": 64})
        annotations += [
            {"image_id": number, "category_id": HOSTILE.index(label), "bbox": [*box[:2], 16, 16]}
            for label, box in zip(labels, boxes, strict=True)
        ]
    categories = [{"id": at, "name": name} for at, name in enumerate(HOSTILE)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (lab.folder / "truth.json").write_text(json.dumps(document))
    context = trompe.build_context(trompe.load_dataset(lab.folder / "truth.json"), name=HOSTILE[0])
    trompe.save_context(context, lab.folder / "own.ctx")
    lab.labels = HOSTILE
    lab.run(
        title=HOSTILE[0],
        images="images",
        annotations="truth.json",
        context="own.ctx",
        cases=2,
        eps=[5, 10],
        surrogates=[lab.own("detector", DETECTOR)],
        requests=[{"target": label} for label in HOSTILE],
        methods=[ZQA | {"name": label} for label in HOSTILE],
    )
    return lab

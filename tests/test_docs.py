"""The manual's examples run, in order, on toy files with a toy detector for every real one."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import toy
from trompe.values.images import save_image
from trompe.values.labels import COCO_LABELS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
DETECTOR = re.compile(r"\b(hf:[\w/-]+|(yolo\w+|nanodet):[\w.]+\.onnx)")
# These need a cluster, a model of the reader's, or minutes of a real one; other tests cover them.
NOT_RUN = ("SLURM", "shards/*", "wrap(model", "trompe demo", "trompe harden", "benchmarks/")
QUICKER = {
    "--eps 30": "--eps 30 --steps 3",
    "--evade": "--steps 4 --evade",
    "--queries 1000": "--queries 4 --steps 3",
    "--minutes 15": "--cases 1",
    "--cases 200": "--cases 1",
    "cases = 100": "cases = 2",
    "build photos": "build photos --attacks 4",
}


@pytest.fixture
def workspace(toy_world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_image(Path("photo.jpg"), toy.picture(["cup", "spoon"])[0])
    for folder, count in (("photos", 2), ("val2017", 2), ("clean-photos", 20)):
        for number in range(count):
            save_image(
                Path(f"{folder}/{number}.png"), toy.picture(["cup", "person"], number + 1)[0]
            )
    for split in ("train", "val"):
        Path(f"dataset/labels/{split}").mkdir(parents=True)
        for number in range(2):
            image, boxes = toy.picture(["cup", "person"], number)
            save_image(Path(f"dataset/images/{split}/{number}.png"), image)
            rows = [
                [at, (x + 8) / 96, (y + 8) / 64, 1 / 6, 1 / 4]
                for at, (x, y, _, _) in enumerate(boxes)
            ]
            np.savetxt(f"dataset/labels/{split}/{number}.txt", rows, "%g")
    Path("dataset/data.yaml").write_text(
        "train: images/train\nval: images/val\nnames: [cup, person]"
    )
    shutil.copytree("dataset", "sharks")
    Path("annotations").mkdir()
    for name in ("instances_train2017.json", "annotations/instances_train2017.json"):
        shutil.copy(toy_world.folder / "train/_annotations.coco.json", name)
    size = "<size><width>9</width><height>9</height></size>"
    corners = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox>"
    objects = "".join(f"<object><name>{name}</name>{corners}</object>" for name in ("cow", "sofa"))
    for name, text in {
        "VOC2007/Annotations/1.xml": f"<annotation>{size}{objects}</annotation>",
        "VOC2007/ImageSets/Main/trainval.txt": "1",
        "coco_word2vec.txt": "\n".join(
            f"{name.replace(' ', '_')} 1.0 {at}.5" for at, name in enumerate(COCO_LABELS)
        ),
        "scene.json": json.dumps(
            {"width": 9, "height": 9, "objects": [{"label": "cup", "box": [0, 0, 4, 4]}]}
        ),
    }.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    shutil.copytree("VOC2007", "VOCdevkit/VOC2007")


def examples(page):
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.S | re.M):
        if not any(words in text for words in NOT_RUN):
            for slow, quick in QUICKER.items():
                text = text.replace(slow, quick)
            yield language, DETECTOR.sub(f"python:{toy.__file__}:CocoToy", text)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name
)
def test_the_examples_run(page, workspace, cli):
    for language, text in examples(page):
        if saved := re.match(r"# (\w+\.py)\n", text):
            Path(saved[1]).write_text(text)
        elif language == "python":
            exec(text, {})
        elif language == "toml" and "surrogates" in text:
            Path("study.toml").write_text(text)
        elif language in ("json", "yaml"):
            assert (
                yaml.safe_load(text)
                if language == "yaml"
                else all(map(json.loads, text.splitlines()))
            )
        elif language == "sh":
            for words in (
                shlex.split(line, comments=True) for line in text.replace("\\\n", "").splitlines()
            ):
                if words[:1] == ["trompe"]:
                    done = cli(*words[1:])
                    assert done.code in ((0, 1) if words[1] in ("check", "compare") else (0,)), (
                        words,
                        done.err,
                    )


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert heading in [
                re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings
            ]


def test_the_notebook_runs(tmp_path, monkeypatch):
    pytest.importorskip("pandas")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("skimage.data.coffee", lambda: toy.picture(["cup", "spoon"])[0])
    names = {}
    for cell in json.loads((ROOT / "examples/photograph_to_table.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            text = "".join(cell["source"]).replace(",size=400", "")
            exec(DETECTOR.sub(f"python:{toy.__file__}:CocoToy", text), names)
    assert (
        names["frame"]["method"].tolist()
        == ["zqa+whitebox", "joint+whitebox", "crowd+whitebox"] * 2
    )
    assert "<th>DETR</th>" in names["results"]._repr_html_()

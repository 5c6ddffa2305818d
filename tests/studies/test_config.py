from pathlib import Path

import pytest
from studies.lab import RANDOM, ZQA, error_line, lines
from torchvision.models import list_models

import toy
from trompe.context import load_context
from trompe.detectors.load import load_detector
from trompe.engine.setup import load_pair
from trompe.studies.config import read_study
from trompe.studies.study import method_names

SAMPLE = """
images = "val2017"
cases = 100                # or an earlier study's cases.jsonl
seed = 0
surrogates = ["yolox:yolox_nano.onnx"]
victims = ["yolox:yolox_nano.onnx", "hf:facebook/detr-resnet-50"]
eps = [10, 30]
# optional: annotations, objects = [2, 6], context = "coco", defences = ["clique"]

[[requests]]
target = "random"
object = "random"

[[methods]]
planner = "zqa"
perturber = "pgd"          # always named, so that adding a victim changes no attack
steps = 50
"""


def test_the_sample_is_ready_to_run_as_printed(lab, cli, monkeypatch):
    def stand_in(name, **_):
        labels = list(load_context("coco").labels)
        detector = load_detector(toy.Toy(gain=1 + name.startswith("hf") / 100, labels=labels))
        detector.name = name
        return detector

    monkeypatch.setattr("trompe.engine.setup.load_detector", stand_in)
    (lab.folder / "val2017").symlink_to(lab.world.images)
    (lab.folder / "sample.toml").write_text(SAMPLE)
    (estimate,) = cli(
        "study", lab.folder / "sample.toml", "--out", lab.out, "--dry-run", "--json"
    ).json
    assert (estimate["cases"], estimate["attacks"]) == (100, 200)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"victim": ["x"]}, 'unknown key "victim"; did you mean "victims"?'),
        ({"requests": [{"traget": "cup"}]}, 'did you mean "target"?'),
        ({"methods": [ZQA | {"stpes": 3}]}, 'did you mean "steps"?'),
        ({"methods": [{"planer": "zqa", "perturber": "pgd"}]}, 'did you mean "planner"?'),
        ({"methods": [{"planner": "zqa"}]}, "perturber"),
        ({"methods": [ZQA | {"planner": "zqq"}]}, 'did you mean "zqa"?'),
        ({"methods": [ZQA | {"steps": -1}]}, "option steps"),
        ({"methods": [ZQA, ZQA]}, "give each a name"),
        ({"methods": [ZQA | {"eps": [2, 4]}, ZQA | {"eps": 4}]}, "give each a name"),
        ({"methods": [ZQA | {"planner": "few-query", "eps": "min"}]}, "one at a time"),
        ({"methods": [ZQA | {"evade": "guard"}]}, "one of its defences: clique"),
        ({"requests": [RANDOM | {"target": "zebar"}]}, 'did you mean "zebra"?'),
        ({"requests": [RANDOM, RANDOM]}, "are the same"),
        ({"requests": None}, "[[requests]]"),
        ({"eps": [0.03]}, "whole number of grey levels"),
        ({"cases": 0}, "greater than or equal to 1"),
        ({"cases": "12"}, "without quotes"),
        ({"objects": [6, 2]}, "such as [2, 6]"),
        ({"defences": ["cliqe"]}, 'did you mean "clique"?'),
        ({"defences": ["guard"]}, "trompe calibrate"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(lab, cli, changes, words):
    assert words in error_line(cli("study", lab.write(**changes), "--out", lab.out))
    assert not lab.out.exists()


def test_a_dry_run_writes_nothing_and_counts_only_what_is_left(lab, cli):
    def dry_run(**changes):
        path = lab.write(**changes)
        before = {file: file.stat().st_mtime_ns for file in lab.folder.rglob("*")}
        (estimate,) = cli("study", path, "--out", lab.out, "--dry-run", "--json").json
        assert {file: file.stat().st_mtime_ns for file in lab.folder.rglob("*")} == before
        return estimate["due"], estimate["attacks"]

    assert dry_run(eps=[2, 10]) == (3, 6)
    lab.run()
    assert dry_run() == (0, 0)
    assert dry_run(victims=[lab.other]) == (3, 0)
    assert dry_run(cases=5, eps=[2, 10]) == (5, 7)


def test_a_surrogate_without_a_gradient_is_refused_by_the_dry_run(lab, cli):
    path = lab.write(surrogates=[f"{lab.toy},gain=0"])
    assert "gradient" in error_line(cli("study", path, "--out", lab.out, "--dry-run"))


def test_methods_that_differ_only_in_options_are_named_by_them(lab):
    lab.run(cases=1, methods=[ZQA, ZQA | {"steps": 2}, ZQA | {"name": "mine", "mim": True}])
    names = [row["method"] for row in lines(lab.out / "results.jsonl")]
    assert names == ["zqa+pgd,steps=6", "zqa+pgd,steps=2", "mine"]


def test_tables_of_one_name_are_one_method_and_typing_is_forgiven(lab):
    methods = [ZQA | {"name": "one", "eps": eps, "Step-Size": 1} for eps in ("2/255", "4")]
    rows = lab.run(cases=1, methods=methods, requests={"Target": "Random", "object": "Largest"})
    assert [(row["method"], row["eps"], row["status"]) for row in rows] == [
        ("one", 2, "done"),
        ("one", 4, "done"),
    ]


@pytest.mark.parametrize("name", ["zqa-voc", "zqa-coco", "glow-coco"])
def test_the_papers_protocols_name_real_parts_and_options(name):

    path = Path(__file__).parents[2] / "studies" / f"{name}.toml"
    study = read_study(path)
    assert len(study.requests) == (9 if name == "glow-coco" else 1)
    assert len(set(method_names(study))) == 5
    for victim in study.victims:
        assert victim.partition(",")[0].removeprefix("torchvision:") in list_models()
    for method in study.methods:
        _, perturber = load_pair(method.planner, method.perturber, method.model_extra, Path())
        assert perturber.options["loss"] == "native"

import json

import pytest
from studies.lab import SINGLE, ZQA, error_line, lines, where

import trompe
from trompe.engine.attacker import Attacker
from trompe.values.parts import Part

ROUGHNESS = """
def roughness(scene, image):
    return image.std(axis=2).mean()
"""


def context_of(lab, name, dataset):
    trompe.save_context(trompe.build_context(dataset, name=name), lab.folder / f"{name}.ctx")
    return f"{name}.ctx"


def test_few_query_asks_until_it_fools_and_victims_share_its_images(lab, calls):
    method = ZQA | {"planner": "few-query", "retries": 2}
    rows = lab.run(cases=6, methods=[method], victims=[lab.toy, lab.other])
    own, other = where(rows, victim=lab.toy), where(rows, victim=lab.other)
    assert calls["attacks"] == sum(row["queries"] for row in other)
    assert max(row["queries"] for row in other) == 3
    assert all(row["steps"] == 6 * row["queries"] for row in rows)
    at_once = [row["fooled"] for row in lab.run("single", cases=6, methods=[SINGLE])]
    assert [row["fooled"] and row["queries"] == 1 for row in own] == at_once
    assert sum(row["fooled"] for row in own) > sum(at_once)


def test_the_smallest_eps_fools_and_one_less_does_not(lab, calls):
    (row,) = lab.run(cases=1, eps="min")
    assert (row["eps"], row["found_minimum"], row["fooled"]) == ("min", True, True)
    calls.clear()
    less, enough = lab.run(cases=1, eps=[row["eps_used"] - 1, row["eps_used"]])
    assert (less["fooled"], enough["attacked"], calls["attacks"]) == (False, row["attacked"], 0)


def test_a_batch_attacks_together_and_gives_the_same_verdicts(lab, calls, monkeypatch):
    def verdicts(rows):
        return [(row["case"], row["plan"], row["fooled"]) for row in rows]

    alone, sizes, perturb = lab.run("alone", cases=5), [], Attacker.perturb

    def recorded(self, images, *rest):
        sizes.append(len(images))
        return perturb(self, images, *rest)

    monkeypatch.setattr(Attacker, "perturb", recorded)
    assert verdicts(lab.run(cases=5, batch=3)) == verdicts(alone)
    assert sizes == [3, 2]


@pytest.mark.parametrize(
    "request_", [{"target": "random"}, {"target": "random", "count": 2}, {"hide": "all"}]
)
def test_every_kind_of_request_is_met(lab, request_):
    rows = lab.run(cases=2, requests=[request_], methods=[{"perturber": "whitebox", "steps": 30}])
    assert [row["hit"] for row in rows] == [True, True]


def test_the_defender_may_know_other_labels(lab, cli):
    document = json.loads((lab.world.folder / "train" / "_annotations.coco.json").read_text())
    document["categories"] = document["categories"][:5]
    document["annotations"] = [a for a in document["annotations"] if a["category_id"] < 5]
    (lab.folder / "fewer.json").write_text(json.dumps(document))
    fewer = context_of(lab, "fewer", trompe.load_dataset(lab.folder / "fewer.json"))
    known = {category["name"] for category in document["categories"]}

    rows = lab.run(cases=8, defender_context=fewer, annotations=lab.annotations)
    assert {row["target"] for row in rows} <= known
    assert {o["label"] for row in rows for o in row["scene"]["objects"]} <= known
    assert {o["label"] for row in rows for o in row["plan"]["objects"]} - known
    assert all(row["hit"] for row in rows)

    rows = lab.run("reverse", cases=4, context=fewer, defender_context=str(lab.world.context))
    assert {
        o["label"] for row in where(rows, status="done") for o in row["plan"]["objects"]
    } <= known

    path = lab.write(defender_context=fewer, requests=[{"target": "bird"}])
    assert 'no label "bird"' in error_line(cli("study", path, "--out", lab.out))


def test_glow_meets_the_layout_check_only_on_other_images(lab, cli):
    settings = {"methods": [ZQA | {"planner": "glow"}], "defences": ["layout"]}
    assert "--part 1/2" in error_line(cli("study", lab.write(**settings), "--out", lab.out))
    training = trompe.load_dataset(lab.world.folder)
    first, second = (context_of(lab, f"half{n}", training.part(Part(n, 2))) for n in (1, 2))
    rows = lab.run(**settings, context=first, defender_context=second)
    checked = trompe.load_context(lab.folder / second)
    for row in rows:
        alone = trompe.check_scene(
            trompe.Scene.from_dict(row["scene"]), defence="layout", context=checked
        )
        assert row["defences"]["layout"] == vars(alone)


def test_a_calibrated_defence_watches_the_victim_that_it_was_fitted_to(lab, cli, monkeypatch):
    monkeypatch.chdir(lab.folder)
    name = lab.own("roughness", ROUGHNESS)
    arguments = "--detector", lab.toy, "--defence", name, "--context", lab.world.context
    assert cli("calibrate", lab.world.folder / "train", *arguments, "--out", "fit.cal").code == 0
    noise = {"perturber": "noise"}
    settings = {"defences": [f"{name},calibration=fit.cal"], "methods": [noise], "eps": [0, 20]}

    rows = lab.run(**settings, victims=[lab.toy, lab.other])
    flagged = [row["defences"][name]["flagged"] for row in where(rows, victim=lab.toy)]
    assert flagged == [False, True] * 3
    assert all(
        list(row["defences"]) == ["clique", "scene"] for row in where(rows, victim=lab.other)
    )
    assert "has no calibration for" in (lab.out / "report.html").read_text("utf-8")

    result = cli("study", lab.write(**settings, victims=[lab.other]), "--out", lab.out)
    assert "for another detector" in error_line(result)
    assert len(lines(lab.out / "results.jsonl")) == len(rows)

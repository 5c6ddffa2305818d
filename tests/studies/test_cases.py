import json
import shutil
from collections import Counter

import numpy as np
from studies.lab import RANDOM, SINGLE, error_line, lines, where

import toy
from trompe.values.images import load_image, save_image


def few_images(lab, count):
    folder = lab.folder / "few"
    folder.mkdir()
    for number in range(count):
        shutil.copy(lab.world.images / f"test{number}.png", folder)
    return folder


def test_cases_keep_to_the_number_of_objects_and_avoid_annotated_targets(lab):
    lab.run(cases=5, objects=[3, 3], annotations=lab.annotations, eps=0)
    cases = lines(lab.out / "cases.jsonl")
    assert [len(case["annotations"]) for case in cases] == [3] * 5
    assert not any(case["target"] in [o["label"] for o in case["annotations"]] for case in cases)


def test_a_request_that_runs_out_of_cases_gives_no_other_more_than_its_share(lab):
    requests = [RANDOM | {"name": "drawn"}, {"name": "hidden", "hide": "all"}]
    rows = lab.run(images=str(few_images(lab, 2)), cases=4, requests=requests, eps=0)
    assert Counter(row["request"] for row in rows) == {"drawn": 4, "hidden": 2}


def test_a_split_keeps_to_its_own_images(lab):
    folder = few_images(lab, 2)
    shutil.copy(lab.world.folder / "train" / "train0.png", folder)
    rows = lab.run(images=str(folder), annotations=str(lab.world.folder), split="test", eps=0)
    assert {row["image"] for row in rows} == {"../few/test0.png", "../few/test1.png"}


def test_an_image_with_nothing_in_it_is_shown_but_is_in_no_rate(lab, cli):
    save_image(few_images(lab, 2) / "empty.png", toy.picture([])[0])
    result = cli("study", lab.write(images="few"), "--out", lab.out, "--json")
    (cell,) = result.json[0]["summary"]
    assert (result.code, cell["cases"], cell["n"]) == (0, 3, 2)
    assert [row["image"] for row in where(lab.rows(), status="unattackable")] == [
        "../few/empty.png"
    ]


def test_an_earlier_studys_cases_serve_another_study_and_the_attack_command(lab, cli):
    first = lab.run("earlier", annotations=lab.annotations)
    listed = {"cases": "earlier/cases.jsonl", "images": None, "requests": None}
    assert lab.run(**listed) == first
    assert lines(lab.out / "cases.jsonl") == lines(lab.folder / "earlier" / "cases.jsonl")
    others = lab.run("others", **listed, seed=5, methods=[SINGLE])
    assert [row["case"] for row in others] == [row["case"] for row in first]

    attacked = lab.folder / "attacked"
    arguments = "--requests", lab.folder / "earlier" / "cases.jsonl", "--out", attacked
    method = "--planner", "zqa", "--perturber", "pgd", "--steps", 6
    assert (
        cli(
            "attack", *arguments, *method, "--surrogate", lab.toy, "--context", lab.world.context
        ).code
        == 0
    )
    for row in first:
        same = load_image(attacked / row["image"].rpartition("/")[2])
        assert (same == load_image(lab.out / row["attacked"])).all()


def test_listed_annotations_of_the_wrong_shape_are_refused(lab, cli):
    line = {"image": str(lab.world.images / "test0.png"), "target": "cup", "annotations": [1]}
    (lab.folder / "mine.jsonl").write_text(json.dumps(line))
    result = cli("study", lab.write(cases="mine.jsonl"), "--out", lab.out)
    assert "the annotations of test0.png" in error_line(result)


def test_annotations_follow_photographs_that_were_enlarged_and_a_misfit_fails_its_case(lab):
    folder = few_images(lab, 2)
    for name, scale in (("test0.png", (2, 2, 1)), ("test1.png", (1, 3, 1))):
        save_image(folder / name, np.kron(load_image(folder / name), np.ones(scale, np.uint8)))
    rows = lab.run(
        images="few", cases=2, annotations=lab.annotations, eps=0, requests=[{"hide": "all"}]
    )
    (case,) = where(lines(lab.out / "cases.jsonl"), image="../few/test0.png")
    assert {item["box"][2] - item["box"][0] for item in case["annotations"]} == {2 * toy.CELL}
    (failed,) = where(rows, status="failed")
    assert "test1.png" in failed["error"]
